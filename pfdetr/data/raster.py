"""An image whose pixels are read a window at a time."""

from typing import Protocol

import cv2
import numpy as np

from pfdetr.data.depth import Colours, check_bands, find_levels, to_bytes
from pfdetr.errors import PFDETRError

GREY = 114  # stands for no pixel: padding, no-data and ignored regions
Window = tuple[int, int, int, int]  # x1, y1, x2, y2
Size = tuple[int, int]  # width, height


class Raster(Protocol):
    size: Size

    def read(self, window: Window, size: Size) -> np.ndarray:
        """Return the window resized to `size`, as (H, W, 3) BGR bytes."""

    def tile(self, window: Window, scaled: Size) -> np.ndarray | None:
        """Return a window of the whole image as resized to `scaled`, or None if it holds no data."""


def whole(raster: Raster, size: Size) -> np.ndarray:
    return raster.read((0, 0, *raster.size), size)


class ArrayRaster:
    """Pixels in memory: (H, W) or (H, W, C) in OpenCV's channel order, at any depth."""

    def __init__(self, pixels: np.ndarray, colours: Colours | None = None) -> None:
        bands, levels = (colours.bands, colours.levels) if colours else (None, None)
        pixels = np.atleast_3d(pixels) if pixels.ndim == 2 else pixels
        if pixels.ndim != 3 or not pixels.size or pixels.dtype.kind not in "uif" or pixels.shape[2] > 4:
            raise PFDETRError(f"expected an image of shape (height, width, 1 to 4), got {pixels.dtype} {pixels.shape}.")
        count = 3 if pixels.shape[2] >= 3 else 1
        if bands or pixels.shape[2] != 3:
            pixels = pixels[..., [count - band for band in reversed(check_bands(bands or [1, 2, 3][:count], count))]]
        if pixels.dtype != np.uint8:
            pixels = to_bytes(pixels, levels or find_levels(pixels[:: 1 + pixels.size // 4_000_000]))
        self.pixels = np.ascontiguousarray(pixels)
        self.size = (pixels.shape[1], pixels.shape[0])
        self._scaled = self.pixels

    def read(self, window: Window, size: Size) -> np.ndarray:
        x1, y1, x2, y2 = window
        return resize(self.pixels[y1:y2, x1:x2], size)

    def tile(self, window: Window, scaled: Size) -> np.ndarray:
        if self._scaled.shape[1::-1] != scaled:
            self._scaled = resize(self.pixels, scaled)
        x1, y1, x2, y2 = window
        return self._scaled[y1:y2, x1:x2]


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize bilinearly, halving first while that would step over pixels, and so over small objects."""
    while True:
        height, width = pixels.shape[:2]
        half = (width // 2 if width > 2 * size[0] else width, height // 2 if height > 2 * size[1] else height)
        if half == (width, height):
            return pixels if half == size else cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_LINEAR)


def pad(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Return a copy grown to `size` with grey, at the right and the bottom."""
    right, bottom = size[0] - pixels.shape[1], size[1] - pixels.shape[0]
    return cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(GREY,) * 3)
