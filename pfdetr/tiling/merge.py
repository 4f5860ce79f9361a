"""Joins what overlapping tiles saw into whole objects.

Two tiles see the same pixels in the strip that they share. So two boxes show one object if they agree inside that
strip, however much of the object lies outside it, and a tile's own boxes are never joined with each other.
"""

import numpy as np
from scipy.spatial import KDTree

from pfdetr.boxes import area, intersect
from pfdetr.tiling.pairs import overlapping_pairs, points_near

SAME_OBJECT_IOU = 0.5
ANY_CLASS_IOU = 0.7  # a rider and a bicycle overlap less
SEAM_MARGIN = 2.0  # a box that ends this many pixels from a seam, or fewer, may have been cut by it
_OUTWARD = np.array([-1, -1, 1, 1])


def merge_tiles(
    boxes: np.ndarray, scores: np.ndarray, tile_of: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's box (M, 4) and class scores (M, classes).

    `boxes` (N, 4) are `xyxy` in the whole image, each inside its tile `windows[tile_of]`; `scores` is (N, classes).
    """
    if not len(boxes):
        return boxes, scores
    box, other, seam = _seen_by_neighbours(boxes, tile_of, windows)
    own_window, other_window = windows[tile_of[box]], windows[other]
    diagonal = (own_window[:, :2] != other_window[:, :2]).all(1)
    parts = intersect(boxes[box], other_window)
    fills = area(parts) > 0.99 * area(intersect(own_window, other_window))
    i, j, agreement = overlapping_pairs(parts, SAME_OBJECT_IOU, seam)
    # Close agreement and high scores go first. Corners, and strips that a box fills, tell least and are asked last.
    strength = agreement / (1.0001 - agreement) * np.sqrt(scores[box[i]] * scores[box[j]] + 1e-6).sum(1)
    order = np.lexsort((-strength, diagonal[i], fills[i] | fills[j]))
    objects = _link(box[i[order]], box[j[order]], tile_of)

    # A scrap: cut by a seam, seen by the next tile with room to spare, and yet joined to nothing better.
    cut = _near_seam(boxes[box], own_window, other_window)
    clear = ~_near_seam(boxes[box], other_window, own_window)
    scrap = np.zeros(len(boxes), bool)
    scrap[box[cut & clear]] = True
    boxes, scores = _fuse(boxes, scores, windows[tile_of], objects)
    keep = ~_parts_of_others(boxes, scores.max(1), np.bincount(objects, ~scrap) == 0)
    return boxes[keep], scores[keep]


def drop_duplicates(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Make one object of boxes of a class whose IoU is over `threshold`, and of any classes over `ANY_CLASS_IOU` too.

    It gets each class's top score, and their mean box, in which the best weighs by far the most.
    """
    order = np.argsort(-scores.max(1), kind="stable")
    boxes, scores = boxes[order], scores[order]
    i, j, overlap = overlapping_pairs(boxes, threshold)
    classes = scores.argmax(1)
    same = (classes[i] == classes[j]) | (overlap > ANY_CLASS_IOU)
    i, j = i[same], j[same]
    keeper = list(range(len(boxes)))
    for better, worse in sorted(zip(np.minimum(i, j).tolist(), np.maximum(i, j).tolist(), strict=True)):
        if keeper[better] == better and keeper[worse] == worse:
            keeper[worse] = better
    objects = np.unique(np.array(keeper, int), return_inverse=True)[1]
    weights = scores.max(1, keepdims=True) ** 4 + 1e-30
    mean = _reduce(np.add, boxes * weights, objects) / _reduce(np.add, weights, objects)
    return mean, _reduce(np.maximum, scores, objects)


def _seen_by_neighbours(
    boxes: np.ndarray, tile_of: np.ndarray, windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each box and each other tile that it reaches into, return the box, that tile and their seam's number."""
    side = (windows[:, 2:] - windows[:, :2]).max()
    seams = KDTree(windows[:, :2]).query_pairs(side, p=np.inf, output_type="ndarray")
    own, other = np.r_[seams, seams[:, ::-1]].T
    by_tile = np.argsort(own, kind="stable")
    first, count = np.searchsorted(own[by_tile], tile_of), np.bincount(own, minlength=len(windows))[tile_of]
    found = []
    for nth in range(count.max()):
        box = np.flatnonzero(count > nth)
        link = by_tile[first[box] + nth]
        reaches = area(intersect(boxes[box], windows[other[link]])) > 0
        found.append(np.stack([box[reaches], link[reaches]]))
    box, link = np.concatenate([np.zeros((2, 0), int), *found], 1)
    return box, other[link], link % max(len(seams), 1)


def _link(first: np.ndarray, second: np.ndarray, tile_of: np.ndarray) -> np.ndarray:
    """Join pairs in order, unless that puts two boxes of one tile in one object. Return each box's object."""
    parent, tile = list(range(len(tile_of))), tile_of.tolist()
    tiles: dict[int, set[int]] = {}

    def root(box: int) -> int:
        while parent[box] != box:
            parent[box] = parent[parent[box]]
            box = parent[box]
        return box

    for a, b in zip(first.tolist(), second.tolist(), strict=True):
        a, b = root(a), root(b)
        tiles_a, tiles_b = tiles.get(a) or {tile[a]}, tiles.get(b) or {tile[b]}
        if tiles_a.isdisjoint(tiles_b):
            parent[b], tiles[a] = a, tiles_a | tiles_b
    return np.unique([root(box) for box in range(len(parent))], return_inverse=True)[1]


def _near_seam(boxes: np.ndarray, window: np.ndarray, beyond: np.ndarray) -> np.ndarray:
    """Tell which boxes touch or cross a side of `window` past which `beyond` goes on."""
    return (((beyond - window) * _OUTWARD > 0) & ((window - boxes) * _OUTWARD <= SEAM_MARGIN)).any(1)


def _parts_of_others(boxes: np.ndarray, scores: np.ndarray, scrap: np.ndarray) -> np.ndarray:
    """Tell which scraps are centred on another object of at least half their score. The rest may be all there is."""
    scraps, others = np.flatnonzero(scrap), np.flatnonzero(~scrap)
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2 + SEAM_MARGIN
    i, j = points_near(centres[scraps], centres[others], halves[others].max(1))
    other, part = others[i], scraps[j]
    inside = (np.abs(centres[part] - centres[other]) <= halves[other]).all(1) & (2 * scores[other] >= scores[part])
    return np.bincount(part[inside], minlength=len(boxes)) > 0


def _fuse(
    boxes: np.ndarray, scores: np.ndarray, windows: np.ndarray, objects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average each side over the tiles that could see it, trusting confident and complete views most."""
    extent = _reduce(np.maximum, boxes * _OUTWARD, objects)
    sees = windows * _OUTWARD >= extent[objects]
    weights = sees * (scores.max(1) * area(boxes) + 1e-12)[:, None]
    sides = _reduce(np.add, boxes * weights, objects) / _reduce(np.add, weights, objects)
    return sides, _reduce(np.maximum, scores, objects)


def _reduce(operation: np.ufunc, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Reduce rows by group. Groups are numbered from 0, with none left out."""
    order = np.argsort(groups, kind="stable")
    return operation.reduceat(values[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))
