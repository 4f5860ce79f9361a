"""Detections as GeoJSON (RFC 7946)."""

from typing import Any

import numpy as np

from pfdetr.data.georeference import Georeference

PIXEL_NOTE = "No CRS that places the image on the earth was read, so coordinates are pixels from its top left."
_RING = [[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]  # columns of an `xyxy` box


def feature_collection(
    xyxy: np.ndarray, properties: list[dict[str, Any]], place: Georeference | None
) -> dict[str, Any]:
    """Return a polygon for each box: in WGS 84, or without `place` in pixels, which the collection then says."""
    rings = xyxy[:, _RING].astype(np.float64)
    if place is None:
        geometries = [{"type": "Polygon", "coordinates": [ring]} for ring in rings.round(2).tolist()]
    else:
        geometries = [_geometry(ring) for ring in _on_earth(rings, place)]
    features = [
        {"type": "Feature", "geometry": geometry, "properties": values}
        for geometry, values in zip(geometries, properties, strict=True)
    ]
    return {
        "type": "FeatureCollection",
        **({} if place else {"units": "pixels", "note": PIXEL_NOTE}),
        "features": features,
    }


def _on_earth(rings: np.ndarray, place: Georeference) -> np.ndarray:
    """Return counter-clockwise rings, whose longitudes pass 180 where they would otherwise jump."""
    centres = _wrap(place.lon_lat(rings[:, :4].mean(1))[:, :1])
    rings = place.lon_lat(rings.reshape(-1, 2)).reshape(rings.shape)
    rings[..., 0] += 360 * np.round((centres - rings[..., 0]) / 360)
    x, y = (rings - rings[:, :1]).transpose(2, 0, 1)
    clockwise = (x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(1) < 0
    rings[clockwise] = rings[clockwise, ::-1]
    return rings.round(9)


def _wrap(longitude: np.ndarray) -> np.ndarray:
    return (longitude + 180) % 360 - 180


def _geometry(ring: np.ndarray) -> dict[str, Any]:
    """A polygon that crosses the antimeridian is cut there."""
    farthest = ring[np.abs(ring[:, 0]).argmax(), 0]
    if abs(farthest) <= 180:
        return {"type": "Polygon", "coordinates": [ring.tolist()]}
    side = np.sign(farthest)
    near, far = _part(ring, 180 * side, -side), _part(ring, 180 * side, side) - [360 * side, 0]
    return {"type": "MultiPolygon", "coordinates": [[near.tolist()], [far.tolist()]]}


def _part(ring: np.ndarray, meridian: float, side: float) -> np.ndarray:
    """Return the closed part of a convex ring that lies east (`side` 1) or west (-1) of a meridian."""
    depth = (ring[:, 0] - meridian) * side
    points = []
    for a, b, depth_a, depth_b in zip(ring, ring[1:], depth, depth[1:], strict=False):
        if depth_a >= 0:
            points.append(a)
        if depth_a * depth_b < 0:
            points.append([meridian, a[1] + (b[1] - a[1]) * depth_a / (depth_a - depth_b)])
    return np.array([*points, points[0]])
