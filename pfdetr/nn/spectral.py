"""Omni-Kernel's two spectral operations. Both run in fp32 at least: FFTs refuse half precision."""

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from pfdetr.nn.precision import widen


def kernel_spectrum(kernel: Tensor, height: int, width: int) -> Tensor:
    """Transform odd, square depthwise kernels (C, K, K) for `convolve` on maps of the given size."""
    radius = kernel.shape[-1] // 2
    (reach_y, size_y), (reach_x, size_x) = _plan(height, radius), _plan(width, radius)
    reached = kernel[:, radius - reach_y : radius + reach_y + 1, radius - reach_x : radius + reach_x + 1]
    return torch.fft.rfft2(widen(reached).flip(1, 2), s=(size_y, size_x))


def convolve(x: Tensor, spectrum: Tensor, radius: int) -> Tensor:
    """Return the zero-padded depthwise `conv2d` of `x` (B, C, H, W), as a product of spectra."""
    height, width = x.shape[-2:]
    (reach_y, size_y), (reach_x, size_x) = _plan(height, radius), _plan(width, radius)
    product = torch.fft.rfft2(widen(x).contiguous(), s=(size_y, size_x)) * spectrum
    return torch.fft.irfft2(product, s=(size_y, size_x))[..., reach_y : reach_y + height, reach_x : reach_x + width]


def gate_spectrum(gate: Tensor, x: Tensor) -> Tensor:
    """Return |IFFT2(gate * FFT2(x))| for real maps (B, C, H, W). Its gradient at 0 is 0."""
    return torch.fft.ifft2(widen(gate).contiguous() * torch.fft.fft2(widen(x).contiguous())).abs()


def _plan(length: int, radius: int) -> tuple[int, int]:
    """Return how far taps reach inside a map, and a transform length whose wrap-around falls outside the result."""
    reach = min(radius, length - 1)
    return reach, next_fast_len(length + reach, real=True)
