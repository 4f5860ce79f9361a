"""One way to bring deep or floating-point pixels to 8 bits."""

import math

import numpy as np

Levels = tuple[float, float]  # the values that become black and white


def find_levels(values: np.ndarray) -> Levels:
    """Choose levels from a sample of valid values.

    White is the power of two at or above the 99.9th percentile. That undoes 8-bit data stored as 11, 12 or 16 bits or
    as 0..1, and a few glints do not darken the rest. Black is 0, unless many values are negative, as decibels are.
    """
    values = values[np.isfinite(values)]
    if not values.size:
        return 0.0, 1.0
    low, typical, high = np.percentile(values.astype(np.float64), [0.1, 25, 99.9])
    if typical < 0:
        return low, max(high, low + 1e-9)
    return 0.0, 2.0 ** math.ceil(math.log2(high)) if high > 0 else 1.0


def to_bytes(pixels: np.ndarray, levels: Levels) -> np.ndarray:
    black, white = levels
    scaled = (pixels.astype(np.float32) - np.float32(black)) * np.float32(256 / (white - black))
    return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)
