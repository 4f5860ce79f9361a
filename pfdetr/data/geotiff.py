"""TIFFs of any size, depth and band order, read by window, with their place on the earth."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError

from pfdetr.data.depth import Colours, Levels, check_bands, find_levels, to_bytes
from pfdetr.data.georeference import Georeference
from pfdetr.data.raster import GREY, Size, Window
from pfdetr.errors import PFDETRError

MAX_BLOCK_BYTES = 1 << 30
MAX_SIDE = 1_000_000
_CACHE_MB = 192  # GDAL's own default grows with the machine's memory
_SURVEY_SIDE = 1024


class GeoTiff:
    """A `Raster` that keeps its file open and none of its pixels."""

    def __init__(self, path: Path, colours: Colours) -> None:
        self.path, self.colours = path, colours
        with self._reading():
            self.file = rasterio.open(path, driver="GTiff")  # named, since other drivers follow links inside a file
        self.size = (self.file.width, self.file.height)
        block = math.prod(self.file.block_shapes[0]) * self.file.count * np.dtype(self.file.dtypes[0]).itemsize
        if max(self.size) > MAX_SIDE or block > MAX_BLOCK_BYTES:
            raise PFDETRError(f"{path}: over the limit of {MAX_SIDE:,} px a side and 1 GB a strip or tile.")
        if self.file.dtypes[0].startswith("complex"):
            raise PFDETRError(f"{path}: its pixels are complex numbers. Convert them to amplitude first.")
        kinds = [kind.name for kind in self.file.colorinterp]
        self.alpha = kinds.index("alpha") + 1 if "alpha" in kinds else None
        self.palette = self._palette() if kinds[0] == "palette" else None
        try:
            self.bands = check_bands(colours.bands or self._tagged_bands(kinds), self.file.count)
        except PFDETRError as error:
            raise PFDETRError(f"{path}: {error}") from None
        self.place = Georeference.of(self.file)

    def read(self, window: Window, size: Size) -> np.ndarray:
        return self._to_picture(*self._read(window, size, Resampling.bilinear))

    def tile(self, window: Window, scaled: Size) -> np.ndarray | None:
        x1, y1, x2, y2 = window
        source = np.array(window) * np.tile(np.divide(self.size, scaled), 2)
        pixels, valid = self._read(source.tolist(), (x2 - x1, y2 - y1), Resampling.bilinear)
        return self._to_picture(pixels, valid) if valid.any() else None

    @cached_property
    def levels(self) -> Levels:
        """One scaling for the whole raster, so that an object looks the same in every tile."""
        if self.colours.levels:
            return self.colours.levels
        size = (min(self.size[0], _SURVEY_SIDE), min(self.size[1], _SURVEY_SIDE))
        pixels, valid = self._read((0, 0, *self.size), size, Resampling.nearest)
        return find_levels(pixels[:, valid])

    def _read(self, window: Window, size: Size, resampling: Resampling) -> tuple[np.ndarray, np.ndarray]:
        """Return blue, green and red (3, H, W) as stored, and where they hold data (H, W)."""
        x1, y1, x2, y2 = window
        where = {"window": rasterio.windows.Window(x1, y1, x2 - x1, y2 - y1), "out_shape": (3, size[1], size[0])}
        bands = self.bands[::-1]
        with self._reading():
            pixels = self.file.read(
                bands, resampling=resampling if self.palette is None else Resampling.nearest, **where
            )
            if all(self.file.mask_flag_enums[band - 1] == [MaskFlags.all_valid] for band in bands):
                valid = np.ones(pixels.shape[1:], bool)
            else:
                valid = self.file.read_masks(bands, **where).any(0)
            if self.alpha and self.alpha not in bands:  # GDAL's mask heeds it only in a plain 8- or 16-bit RGBA
                valid &= self.file.read(self.alpha, window=where["window"], out_shape=valid.shape) > 0
        return pixels, valid & np.isfinite(pixels).all(0) if pixels.dtype.kind == "f" else valid

    def _to_picture(self, pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
        if self.palette is not None:
            picture = self.palette[pixels[0]]
        else:
            picture = np.dstack(list(pixels if pixels.dtype == np.uint8 else to_bytes(pixels, self.levels)))
        if not valid.all():
            picture[~valid] = GREY
        return picture

    def _tagged_bands(self, kinds: list[str]) -> list[int]:
        for labels in ([(text or "").strip().lower() for text in self.file.descriptions], kinds):
            if {"red", "green", "blue"} <= set(labels):
                return [labels.index(colour) + 1 for colour in ("red", "green", "blue")]
        plain = [index + 1 for index, kind in enumerate(kinds) if kind != "alpha"]
        if len(plain) > 3:
            raise PFDETRError(
                f"its tags do not say which of its {len(plain)} bands are red, green and blue. Set bands=."
            )
        return plain if len(plain) == 3 else plain[:1]

    def _palette(self) -> np.ndarray:
        return np.array([colour[2::-1] for _, colour in sorted(self.file.colormap(1).items())], np.uint8)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with rasterio.Env(GDAL_CACHEMAX=_CACHE_MB << 20), warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                warnings.simplefilter("ignore", NodataShadowWarning)
                yield
        except RasterioError as error:
            raise PFDETRError(f"{self.path}: the TIFF is damaged: {error.__cause__ or error}") from error
