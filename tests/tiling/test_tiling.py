import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from pfdetr.boxes import area, intersect, iou, ltwh_to_xyxy
from pfdetr.tiling.geometry import tile_grid
from pfdetr.tiling.merge import drop_duplicates, merge_tiles
from pfdetr.tiling.pairs import overlapping_pairs


def oracle(objects, labels, windows, random):
    """Each tile reports the part of each object that it sees, with a score of its own."""
    parts = intersect(objects[None], windows[:, None].astype(float))
    tile_of, index = np.nonzero(area(parts) > 0)
    scores = np.eye(3)[labels[index]] * random.uniform(0.3, 1, (len(index), 1))
    return parts[tile_of, index], scores, tile_of, windows


def assert_each_once(boxes, scores, objects, labels, tolerance=0.5):
    assert len(boxes) == len(objects)
    gaps = np.abs(boxes[:, None] - objects).max(-1)
    rows, columns = linear_sum_assignment(gaps)
    assert gaps[rows, columns].max() <= tolerance
    assert (scores.argmax(1)[rows] == labels[columns]).all()


@pytest.mark.parametrize("seed", range(100))
def test_the_grid_covers_the_image_with_enough_overlap(seed):
    random = np.random.default_rng(seed)
    (width, height), tile, overlap = random.integers(1, 900, 2), random.integers(32, 400), random.uniform(0.05, 0.5)
    windows = tile_grid(width, height, tile, overlap)
    assert (windows[:, 2:] - windows[:, :2] == np.minimum([width, height], tile)).all()
    assert [*windows.min(0)[:2], *windows.max(0)[2:]] == [0, 0, width, height]
    for axis in (0, 1):
        assert (np.diff(np.unique(windows[:, axis])) <= tile - int(tile * overlap)).all()


@pytest.mark.parametrize("seed", range(300))
def test_every_object_comes_out_once_and_whole(seed):
    random = np.random.default_rng(seed)
    size, tile = random.integers(60, 1200, 2), random.integers(64, 320)
    sides = np.r_[random.uniform(2, 30, (60, 2)), random.uniform(30, 150, (6, 2)), random.uniform(100, 700, (1, 2))]
    sides = np.minimum(sides, size)
    objects = ltwh_to_xyxy(np.c_[random.random((len(sides), 2)) * (size - sides), sides])
    labels = random.integers(3, size=len(objects))
    windows = tile_grid(*size, tile, random.uniform(0.05, 0.5))
    # Two objects of one class that both fill a strip could swap ends, and every tile would report the same.
    strips = intersect(windows[:, None], windows)[np.triu_indices(len(windows), 1)]
    strips = strips[area(strips) > 0]
    fills = area(intersect(objects[:, None], strips)) > 0.99 * area(strips)
    decidable = ~np.triu((fills @ fills.T) & (labels[:, None] == labels), 1).any(1)
    objects, labels = objects[decidable], labels[decidable]
    assert_each_once(*merge_tiles(*oracle(objects, labels, windows, random)), objects, labels)


@pytest.mark.parametrize("x", range(70, 110, 3))
def test_two_overlapping_neighbours_survive_wherever_the_seam_falls(x):
    objects, labels = np.array([[x, 75, x + 10, 105], [x + 4, 75, x + 14, 105]], float), np.zeros(2, int)
    assert iou(*objects) == pytest.approx(0.43, abs=0.01)
    merged = merge_tiles(*oracle(objects, labels, tile_grid(180, 180, 100, 0.2), np.random.default_rng(x)))
    assert_each_once(*drop_duplicates(*merged, 0.55), objects, labels)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_that_are_a_little_off_still_merge(seed):
    random = np.random.default_rng(seed)
    corners = np.stack(np.meshgrid(*[np.arange(5, 560, 41)] * 2), -1).reshape(-1, 2) + random.uniform(0, 8, (196, 2))
    objects, labels = np.c_[corners, corners + random.uniform(12, 28, (196, 2))], random.integers(3, size=196)
    boxes, scores, tile_of, windows = oracle(objects, labels, tile_grid(600, 600, 200, 0.2), random)
    boxes = intersect(boxes + random.uniform(-0.7, 0.7, boxes.shape), windows[tile_of])
    seen = area(boxes) > 0
    assert_each_once(*merge_tiles(boxes[seen], scores[seen], tile_of[seen], windows), objects, labels, tolerance=1.5)


def test_tiles_that_disagree_on_the_class_give_one_object():
    boxes, scores = np.array([[85.0, 10, 95, 20]] * 2), np.array([[0.8, 0.1], [0.2, 0.6]])
    merged = merge_tiles(boxes, scores, np.array([0, 1]), tile_grid(180, 100, 100, 0.2))
    assert merged[1].tolist() == [[0.8, 0.6]]


def test_a_box_at_a_seam_is_dropped_only_as_a_part_of_another():
    windows, sliver = tile_grid(180, 100, 100, 0.2), [96.0, 20, 100, 26]
    for other, count in (([94, 10, 120, 40], 1), ([140, 10, 160, 40], 2)):
        assert len(merge_tiles(np.array([sliver, other]), np.full((2, 1), 0.8), np.array([0, 1]), windows)[0]) == count


def test_duplicates_are_dropped_across_classes_but_not_in_chains():
    boxes = np.array([[0, 0, 100, 10], [15, 0, 115, 10], [30, 0, 130, 10]], float)
    kept, scores = drop_duplicates(boxes, np.array([[0.9, 0], [0, 0.8], [0.7, 0]]), 0.7)
    assert kept[:, 0] == pytest.approx([15 * 0.8**4 / (0.9**4 + 0.8**4), 30])
    assert scores.tolist() == [[0.9, 0.8], [0.7, 0]]


@pytest.mark.parametrize(("second", "count"), [([0.8, 0], 1), ([0, 0.8], 2)])
def test_a_moderate_overlap_joins_only_boxes_of_one_class(second, count):
    boxes = np.array([[0, 0, 100, 10], [25, 0, 125, 10]], float)  # IoU 0.6
    assert len(drop_duplicates(boxes, np.array([[0.9, 0], second]), 0.55)[0]) == count


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.7])
def test_the_pair_search_equals_the_full_matrix(threshold):
    random = np.random.default_rng(0)
    boxes = ltwh_to_xyxy(np.c_[random.uniform(0, 60, (400, 2)), random.uniform(1, 50, (400, 2))].round())
    groups = random.integers(2, size=400)
    i, j, _ = overlapping_pairs(boxes, threshold, groups)
    expected = np.argwhere(np.triu((iou(boxes[:, None], boxes) > threshold) & (groups[:, None] == groups), 1))
    assert sorted(np.sort(np.c_[i, j]).tolist()) == expected.tolist()
