"""Where a raster's pixels lie on the earth."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio._err import CPLE_BaseError
from rasterio.transform import from_gcps
from rasterio.warp import transform


@dataclass(frozen=True)
class Georeference:
    crs: Any
    matrix: np.ndarray  # (2, 3), from a pixel position (x, y, 1) to the CRS

    @classmethod
    def of(cls, file: Any) -> "Georeference | None":
        """Read it from an open rasterio file, which may have a transform or control points."""
        crs, affine = file.crs, file.transform
        if not crs and file.gcps[1]:
            crs, affine = file.gcps[1], from_gcps(file.gcps[0])
        if not crs or affine.is_identity or not (crs.is_projected or crs.is_geographic):
            return None
        place = cls(crs, np.array([[affine.a, affine.b, affine.c], [affine.d, affine.e, affine.f]]))
        try:
            ((_, latitude),) = place.lon_lat(np.array([[file.width / 2, file.height / 2]]))
        except CPLE_BaseError:  # another planet's CRS, or coordinates that this one cannot have
            return None
        return place if abs(latitude) <= 90 else None

    def lon_lat(self, points: np.ndarray) -> np.ndarray:
        """Return WGS 84 longitude and latitude (N, 2) of pixel positions (N, 2)."""
        x, y = self.matrix @ np.c_[points, np.ones(len(points))].T
        return np.array(transform(self.crs, "EPSG:4326", x, y)).T.reshape(-1, 2)

    def metres_per_pixel(self, size: tuple[int, int]) -> tuple[float, float]:
        """Return the ground distance of a step along x and along y at the centre, whatever the CRS's units."""
        lon, lat = self.lon_lat(np.divide(size, 2) + np.array([[0, 0], [1, 0], [0, 1]])).T
        centre, *steps = np.array(transform("EPSG:4979", "EPSG:4978", lon, lat, [0, 0, 0])).T  # earth-centred metres
        return math.dist(centre, steps[0]), math.dist(centre, steps[1])
