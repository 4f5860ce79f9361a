"""The operations of `spectral` as real matrix products, which export where FFTs do not. Sizes may be symbolic."""

import math
from typing import Any

import torch
from torch import Tensor

Complex = tuple[Tensor, Tensor]


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """Return the zero-padded depthwise `conv2d` of `x` (B, C, H, W) with odd, square kernels (C, K, K)."""
    height, width = x.shape[-2:]
    radius = int(kernel.shape[-1]) // 2
    taps = radius - _count(2 * radius + 1, x)
    period_y, period_x = height + radius, width + radius  # long enough that no tap wraps around into the map
    rows, columns = _count(period_y, x), _count(period_x // 2 + 1, x)  # a real signal needs half of the columns
    down, across = _waves(rows, _count(height, x), period_y), _waves(_count(width, x), columns, period_x)
    of_kernel = _forward(kernel, _waves(rows, taps, period_y), _waves(taps, columns, period_x))
    (a, b), (c, d) = _forward(x, down, across), of_kernel
    real, imaginary = _from_left(_inverse(down), (a * c - b * d, a * d + b * c))
    mirrored = ((columns > 0) & (2 * columns < period_x)).to(x.dtype)  # these stand for the missing half too
    cos, sin = (wave * ((1 + mirrored) / (period_y * period_x))[:, None] for wave in _inverse(across))
    return real @ cos - imaginary @ sin


def gate_spectrum(gate: Tensor, x: Tensor) -> Tensor:
    """Return |IFFT2(gate * FFT2(x))| for real maps (B, C, H, W)."""
    height, width = x.shape[-2:]
    down, across = (_waves(_count(side, x), _count(side, x), side) for side in (height, width))
    real, imaginary = _forward(x, down, across)
    real, imaginary = _from_left(_inverse(down, height), (gate * real, gate * imaginary))
    cos, sin = _inverse(across, width)
    return ((real @ cos - imaginary @ sin) ** 2 + (real @ sin + imaginary @ cos) ** 2).sqrt()


def _count(length: Any, like: Tensor) -> Tensor:
    return torch.arange(length, device=like.device).to(like.dtype)


def _waves(rows: Tensor, columns: Tensor, period: Any) -> Complex:
    """Return exp(-2 pi i row column / period). Whole turns are taken out first, which keeps fp32 exact enough."""
    steps = rows[:, None] * columns
    angle = (steps - (steps / period).floor() * period) / period * (-2 * math.pi)
    return angle.cos(), angle.sin()


def _inverse(waves: Complex, scale: Any = 1) -> Complex:
    return waves[0].T / scale, -waves[1].T / scale


def _forward(x: Tensor, down: Complex, across: Complex) -> Complex:
    return _from_left(down, (x @ across[0], x @ across[1]))


def _from_left(matrix: Complex, x: Complex) -> Complex:
    return matrix[0] @ x[0] - matrix[1] @ x[1], matrix[0] @ x[1] + matrix[1] @ x[0]
