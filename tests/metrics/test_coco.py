from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pfdetr.metrics import coco, operating_point
from tests.helpers import detections, split_of


def pycocotools_scores(truth, results, max_det):
    known = COCO()
    known.dataset = deepcopy(truth)
    known.createIndex()
    evaluator = COCOeval(known, known.loadRes(deepcopy(results)), "bbox")
    evaluator.params.maxDets = [max_det]
    evaluator.evaluate()
    evaluator.accumulate()
    p = evaluator.eval["precision"][..., 0]
    parts = {
        "AP": p[..., 0],
        "AP50": p[0, ..., 0],
        "AP75": p[5, ..., 0],
        "APs": p[..., 1],
        "APm": p[..., 2],
        "APl": p[..., 3],
    }
    return {name: part[part > -1].mean() for name, part in parts.items()}


@pytest.mark.parametrize(("seed", "max_det"), [(0, 500), (1, 100), (2, 20), (3, 500)])
def test_the_scores_equal_pycocotools(seed, max_det):
    random = np.random.default_rng(seed)
    tables, found = [], []
    for count in [0, *random.integers(1, 150, 7)]:
        table = np.c_[
            random.uniform(0, 600, (count, 2)), 2 ** random.uniform(2, 7.5, (count, 2)), random.integers(3, size=count)
        ]
        guesses = np.r_[table, table, [[5, 5, 20, 20, 3]]]
        guesses[:, :4] += random.normal(0, 0.08, (len(guesses), 4)) * np.tile(guesses[:, 2:4], 2)
        tables.append(table)
        found.append(detections(np.insert(guesses, 4, random.random(len(guesses)).round(2), 1)))  # with tied scores
    split = split_of(tables, classes=4)
    samples = [
        replace(s, crowd=random.random(len(s.crowd)) < 0.1, regions=np.array([[0.0, 0, 90, 90]])) for s in split.samples
    ]
    split = replace(split, samples=samples, image_ids=random.permutation(99)[:8].tolist(), category_ids=[9, 0, 4, 7])
    ids = (split.image_ids, split.category_ids)
    expected = pycocotools_scores(coco.ground_truth(split, *ids), coco.results(found, *ids), max_det)
    ours = coco.evaluate(split, found, max_det)
    assert 0.1 < expected["AP"] < 0.9
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_perfect_detector_on_400_small_objects_scores_one():
    rows = [[x, y, 10, 10, 0] for x in range(0, 400, 20) for y in range(0, 400, 20)]
    scores = coco.evaluate(split_of([rows] * 2), [detections(np.insert(rows, 4, 1, 1))] * 2)
    assert (scores["APs"], scores["APl"]) == (pytest.approx(1), None)


def test_no_detections_score_zero():
    assert coco.evaluate(split_of([[[0, 0, 9, 9, 0]]]), [detections([])])["AP"] == 0


def test_the_operating_point_by_hand():
    split = split_of([[[x, 0, 10, 10, 0] for x in (0, 20, 40, 60)]])
    found = detections([[x, 0, 10, 10, score, 0] for x, score in [(0, 0.9), (100, 0.8), (20, 0.7), (200, 0.2)]])
    expected = {"precision": 2 / 3, "recall": 1 / 2, "F1": 4 / 7, "conf": 0.7}
    assert operating_point.evaluate(split, [found]) == pytest.approx(expected, abs=0.006)
