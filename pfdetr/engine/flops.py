"""Counting a network's arithmetic, spectral work included."""

import math
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

CONVENTION = (
    "inference form, 2 FLOPs a multiply-add: convolutions, matrix products, attention and bilinear sampling, plus "
    "5 N log2 N a complex FFT of N points and half that a real one; element-wise work is left out"
)


def count_gflops(network: nn.Module, width: int, height: int) -> float:
    """Count one image's GFLOPs by `CONVENTION`. The network is moved to the meta device, so pass a copy."""
    aten = torch.ops.aten
    formulas = {
        aten._fft_c2c: lambda shape, dims, *_, out_shape, **__: _fft(out_shape, dims),
        aten._fft_r2c: lambda shape, dims, *_, out_shape, **__: _fft(shape, dims) // 2,
        aten._fft_c2r: lambda shape, dims, *_, out_shape, **__: _fft(out_shape, dims) // 2,
        aten.grid_sampler_2d: lambda *_, out_shape, **__: 8 * math.prod(out_shape),
    }
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        network.to("meta").requires_grad_(False)(torch.zeros(1, 3, height, width, device="meta"))
    return counter.get_total_flops() / 1e9


def _fft(shape: Any, dims: list[int]) -> int:
    return round(5 * math.prod(shape) * math.log2(math.prod(shape[dim] for dim in dims)))
