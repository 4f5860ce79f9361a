"""Detections as files that other tools take."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pfdetr.data.samples import Detections, Split, image_ids_for
from pfdetr.files import write_file, write_json
from pfdetr.metrics import coco


def write_results(folder: Path, split: Split, found: Sequence[Detections]) -> None:
    """Write COCO results with their ground truth, and for VisDrone a submission."""
    write_json(folder / "predictions.json", coco.results(found, split.image_ids, split.category_ids))
    write_json(folder / "ground_truth.json", coco.ground_truth(split, split.image_ids, split.category_ids))
    if split.format == "visdrone":
        for sample, each in zip(split.samples, found, strict=True):
            rows = zip(each.boxes.tolist(), each.scores.tolist(), each.classes.tolist(), strict=True)
            lines = (f"{','.join(map(str, box))},{score:.6f},{label + 1},-1,-1\n" for box, score, label in rows)
            write_file(folder / "visdrone" / f"{sample.path.stem}.txt", "".join(lines))


def write_yolo(folder: Path, split: Split, found: Sequence[Detections], with_scores: bool) -> None:
    for id_, sample, each in zip(image_ids_for(split.samples), split.samples, found, strict=True):
        name = id_.replace("/", "_") if isinstance(id_, str) else sample.path.stem
        write_file(folder / f"{name}.txt", yolo_text(each, sample.size, with_scores))


def yolo_text(found: Detections, size: tuple[int, int], with_scores: bool, ids: np.ndarray | None = None) -> str:
    """Return rows of `class cx cy w h`, then the score and the track id where there are any."""
    boxes = np.c_[found.boxes[:, :2] + found.boxes[:, 2:] / 2, found.boxes[:, 2:]] / (size * 2)
    columns = [found.classes, boxes, *([found.scores] if with_scores else []), *([] if ids is None else [ids])]
    return "".join(" ".join(f"{value:.8g}" for value in row) + "\n" for row in np.column_stack(columns).tolist())
