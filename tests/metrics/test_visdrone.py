import json
from dataclasses import replace

import numpy as np
import pytest

import pfdetr
from pfdetr.metrics import visdrone
from tests.helpers import detections, split_of


def score(truth, found, crowd=None, classes=2):
    split = split_of(truth, classes, "visdrone")
    if crowd:
        split = replace(split, samples=[replace(split.samples[0], crowd=np.array(crowd))])
    return visdrone.evaluate(split, [detections(rows) for rows in found])


def test_the_official_toolkits_numbers(real_data):
    case = real_data / "cases" / "visdrone_scoring"
    report = pfdetr.score(data=real_data / "data" / "VisDrone", results=case / "results", images=case / "images.txt")
    expected = {name: value / 100 for name, value in json.loads((case / "expected.json").read_text()).items()}
    assert report["visdrone"] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_ignored_regions_equal_a_count_of_pixels(seed):
    random = np.random.default_rng(seed)
    width, height = 40, 30
    regions = np.c_[random.integers(-2, 45, (3, 2)), random.integers(0, 25, (3, 2))]
    boxes = np.c_[random.integers(-8, 90, (200, 2)), random.integers(0, 30, (200, 2))] / 2
    marked = np.zeros((height + 1, width + 1), bool)  # numbered from 1
    for x, y, w, h in np.maximum(regions, 1):
        marked[y : min(height, y + h) + 1, x : min(width, x + w) + 1] = True
    expected = []
    for x, y, w, h in np.maximum(np.sign(boxes) * np.floor(np.abs(boxes) + 0.5), 1).astype(int):
        x, y = min(x, width), min(y, height)
        expected.append(marked[y + 1 : min(height, y + h) + 1, x + 1 : min(width, x + w) + 1].sum() >= w * h / 2)
    sample = replace(split_of([[]], size=(width, height)).samples[0], regions=regions.astype(float))
    assert visdrone.in_regions(boxes, sample).tolist() == expected


def test_limits_go_by_file_order_and_count_unscored_classes():
    result = score([[[0, 0, 10, 10, 0]]], [[[50, 50, 5, 5, 0.1, -1], [0, 0, 10, 10, 0.9, 0]]])
    assert (result["AR1"], result["AR10"], result["AP"]) == (0, 1, pytest.approx(1))


def test_an_excused_box_shields_any_number_of_detections_and_still_counts_as_an_object():
    found = [[100, 100, 10, 10, 0.9, 0], [120, 120, 10, 10, 0.8, 0], [0, 0, 10, 10, 0.7, 0]]
    result = score([[[0, 0, 10, 10, 0], [100, 100, 50, 50, 0]]], [found], crowd=[False, True])
    assert (result["AP50"], result["AR500"]) == (0.5, 0.5)


def test_classes_weigh_by_their_number_of_images():
    truth = [[[0, 0, 10, 10, 0], [50, 0, 10, 10, 1], [70, 0, 10, 10, 1]], [[0, 0, 10, 10, 0]]]
    assert score(truth, [[[0, 0, 10, 10, 0.9, 0]]] * 2)["AP"] == pytest.approx(2 / 3)


def test_a_tie_in_overlap_goes_to_the_later_box():
    truth = [[[0, 0, 10, 10, 0], [4, 0, 10, 10, 0]]]
    assert score(truth, [[[2, 0, 10, 10, 0.9, 0], [0, 0, 10, 10, 0.8, 0]]])["AP50"] == 1
    assert score(truth, [[[2, 0, 10, 10, 0.9, 0], [4, 0, 10, 10, 0.8, 0]]])["AP50"] == 0.5


def test_precision_is_summed_without_sampling():
    found = [[x, 0, 10, 10, s, 0] for x, s in [(0, 0.9), (500, 0.8), (20, 0.7)]]
    result = score([[[x, 0, 10, 10, 0] for x in (0, 20, 40)]], [found])
    assert result["AP50"] == pytest.approx(1 / 3 + 2 / 3 * 1 / 3)


def test_an_overlap_exactly_at_the_threshold_matches():
    assert score([[[0, 0, 10, 10, 0]]], [[[0, 0, 10, 6, 0.9, 0]]])["AP"] == pytest.approx(0.3)
