"""COCO's box metrics, in the images' own pixels, through faster-coco-eval."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from pfdetr.data.samples import Detections, Sample, Split


def ground_truth(split: Split, image_ids: Sequence[Any], category_ids: Sequence[Any]) -> dict[str, Any]:
    """Return the split as a COCO dataset. A region that is ignored for every class is a crowd box of each class."""
    images, root = [], os.path.commonpath([sample.path.parent for sample in split.samples])
    annotations: list[dict[str, Any]] = []
    for id_, sample in zip(image_ids, split.samples, strict=True):
        images.append(
            {
                "id": id_,
                "file_name": sample.path.relative_to(root).as_posix(),
                "width": sample.size[0],
                "height": sample.size[1],
            }
        )
        for box, label, crowd, area in _truth_rows(sample, len(split.names)):
            row = {"image_id": id_, "category_id": category_ids[label], "bbox": box, "area": area, "iscrowd": crowd}
            annotations.append({"id": len(annotations) + 1, **row})
    categories = [{"id": id_, "name": name} for id_, name in zip(category_ids, split.names, strict=True)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def results(found: Sequence[Detections], image_ids: Sequence[Any], category_ids: Sequence[Any]) -> list[dict[str, Any]]:
    """Return detections as COCO results."""
    return [
        {"image_id": id_, "category_id": category_ids[label], "bbox": box, "score": score}
        for id_, each in zip(image_ids, found, strict=True)
        for box, score, label in zip(each.boxes.tolist(), each.scores.tolist(), each.classes.tolist(), strict=True)
        if label >= 0
    ]


def evaluate(split: Split, found: Sequence[Detections], max_det: int = 500) -> dict[str, Any]:
    """Return AP, AP50, AP75, APs, APm, APl and AR, and AP and AP50 by class; None where there is no object."""
    # Tied scores are taken in the order of the images' ids, so the numbers that stand for them keep that order.
    order = sorted(range(len(found)), key=lambda i: (isinstance(split.image_ids[i], str), split.image_ids[i]))
    image_ids, category_ids = np.argsort(order).tolist(), range(len(split.names))
    truth = ground_truth(split, image_ids, category_ids)
    rows = results(found, image_ids, category_ids)
    for number, row in enumerate(rows, 1):
        row.update(id=number, area=row["bbox"][2] * row["bbox"][3], iscrowd=0)
    evaluator = COCOeval_faster(COCO(truth), COCO({**truth, "annotations": rows}), "bbox", print_function=_silent)
    evaluator.params.maxDets = [max_det]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0]  # (IoU thresholds, recalls, classes, sizes)
    overall = precision[..., 0]
    return {
        "AP": _mean(overall),
        "AP50": _mean(overall[0]),
        "AP75": _mean(overall[5]),
        **{name: _mean(precision[..., size]) for size, name in enumerate(("APs", "APm", "APl"), 1)},
        "AR": _mean(evaluator.eval["recall"][:, :, 0]),
        "max_det": max_det,
        "per_class": [
            {"name": name, "AP": _mean(overall[..., label]), "AP50": _mean(overall[0, :, label])}
            for label, name in enumerate(split.names)
        ],
    }


def _truth_rows(sample: Sample, classes: int) -> list[tuple[list[float], int, int, float]]:
    columns = (sample.boxes, sample.classes, sample.crowd.astype(int), sample.areas)
    regions = [(box, label, 1, box[2] * box[3]) for box in sample.regions.tolist() for label in range(classes)]
    return [*zip(*(column.tolist() for column in columns), strict=True), *regions]


def _mean(values: np.ndarray) -> float | None:
    present = values[values > -1]
    return float(present.mean()) if present.size else None


def _silent(*_: Any) -> None:
    pass
