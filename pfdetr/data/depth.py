"""One way to bring any bands, at any depth, to 8-bit colour."""

import math
from dataclasses import dataclass

import numpy as np

from pfdetr.errors import PFDETRError

Levels = tuple[float, float]  # the values that become black and white


@dataclass(frozen=True)
class Colours:
    """What the user chose with `bands=` and `levels=`; None leaves it to the image."""

    bands: list[int] | None = None
    levels: Levels | None = None


def check_bands(bands: list[int], count: int) -> list[int]:
    """Return the bands for red, green and blue. One band is shown as grey."""
    if len(bands) not in (1, 3) or max(bands) > count:
        raise PFDETRError(f"bands={bands}: expected one or three of the image's bands, 1 to {count}.")
    return bands if len(bands) == 3 else bands * 3


def find_levels(values: np.ndarray) -> Levels:
    """Choose levels from a sample of valid values.

    Black is 0 and white a power of two, which undoes 8-bit data stored as 11, 12 or 16 bits or as 0..1. Data that is
    negative, as decibels are, or far from 0, as thermal data is, is stretched between its own ends instead.
    """
    values = _without_fill(values[np.isfinite(values) & (values != 0)].astype(np.float64))
    if not values.size:
        return 0.0, 1.0
    low, median, high, highest = np.percentile(values, [0.1, 50, 99.9, 100])
    if median < 0 or 0 < highest - low < highest / 8:
        return low, max(high if high > low else highest, low + 1e-9)
    # Make room for highlights, which may be the objects, for as long as the rest does not go dark.
    top = min(highest, max(high, 3 * median))
    return 0.0, 1.0 if 1 < top < 1.25 else 2.0 ** math.ceil(math.log2(top))  # reflectance overshoots 1 a little


def to_bytes(pixels: np.ndarray, levels: Levels) -> np.ndarray:
    black, white = levels
    scaled = (pixels.astype(np.float32) - np.float32(black)) * np.float32(256 / (white - black))
    return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).astype(np.uint8)


def _without_fill(values: np.ndarray) -> np.ndarray:
    """Drop an untagged no-data or saturation value, such as -9999 or 65535: an end that is far beyond all the rest."""
    if values.size:
        inner = values[(values > values.min()) & (values < values.max())]
        if inner.size:
            return values[np.abs(values) <= 8 * np.abs(inner).max()]
    return values
