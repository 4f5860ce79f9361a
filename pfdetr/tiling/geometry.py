"""Where tiles go."""

import math

import numpy as np


def tile_grid(width: int, height: int, tile: int, overlap: float) -> np.ndarray:
    """Return (N, 4) `xyxy` windows, row by row, that cover the image and never leave it.

    They are the fewest that repeat at least `overlap` of a tile, spread evenly. A side shorter than a tile gets one.
    """
    x, y = np.meshgrid(_starts(width, tile, overlap), _starts(height, tile, overlap))
    return np.stack([x, y, np.minimum(x + tile, width), np.minimum(y + tile, height)], -1).reshape(-1, 4)


def _starts(length: int, tile: int, overlap: float) -> np.ndarray:
    travel = max(length - tile, 0)
    return np.linspace(0, travel, math.ceil(travel / (tile - int(tile * overlap))) + 1).round().astype(int)
