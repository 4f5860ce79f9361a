"""Box arithmetic on arrays (..., 4), in pixels: `xyxy` is two corners, `ltwh` is left, top, width and height."""

import numpy as np


def ltwh_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], -1)


def xyxy_to_ltwh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)


def centred_to_xyxy(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)


def area(xyxy: np.ndarray) -> np.ndarray:
    return np.maximum(xyxy[..., 2] - xyxy[..., 0], 0) * np.maximum(xyxy[..., 3] - xyxy[..., 1], 0)


def intersect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the common part of `xyxy` boxes; its area is 0 where there is none."""
    return np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], -1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    common = area(intersect(a, b))
    return common / np.maximum(area(a) + area(b) - common, 1e-12)


def share_inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the share of `a` that lies in `b`."""
    return area(intersect(a, b)) / np.maximum(area(a), 1e-12)


def clip(xyxy: np.ndarray, width: float, height: float) -> np.ndarray:
    return xyxy.clip(0, [width, height, width, height])
