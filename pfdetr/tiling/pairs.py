"""Finding the boxes that overlap, without a matrix of all pairs."""

from itertools import chain

import numpy as np
from scipy.spatial import KDTree

from pfdetr.boxes import iou


def overlapping_pairs(
    boxes: np.ndarray, threshold: float, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return i, j and IoU, once for each pair of `xyxy` boxes in the same group whose IoU is over `threshold`."""
    if not len(boxes):
        return np.zeros(0, int), np.zeros(0, int), np.zeros(0)
    # At that IoU, two centres are no farther apart along an axis than this share of the longest side.
    reach = (boxes[:, 2:] - boxes[:, :2]).max(1) * ((1 - threshold) / (1 + threshold)) + 1e-6
    points = (boxes[:, :2] + boxes[:, 2:]) / 2
    if groups is not None:
        points = np.c_[points, groups * (2 * reach.max())]
    i, j = points_near(points, points, reach)
    from_larger = (reach[i] > reach[j]) | ((reach[i] == reach[j]) & (i < j))
    i, j = i[from_larger], j[from_larger]
    overlap = iou(boxes[i], boxes[j])
    over = overlap > threshold
    return i[over], j[over], overlap[over]


def points_near(points: np.ndarray, centres: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return i and j for each `points[j]` within `reach[i]` of `centres[i]` along every axis."""
    near = KDTree(points, balanced_tree=False).query_ball_point(centres, reach, p=np.inf, return_sorted=False)
    i = np.repeat(np.arange(len(centres)), np.fromiter(map(len, near), int, len(near)))
    return i, np.fromiter(chain.from_iterable(near), int, len(i))
