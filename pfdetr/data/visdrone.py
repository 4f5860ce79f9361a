"""VisDrone2019-DET: rows of `left,top,width,height,score,category,truncation,occlusion`."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from pfdetr.data.folders import child, images_under, report_unused, text_for, texts_by_stem
from pfdetr.data.images import image_size
from pfdetr.data.rows import read_rows
from pfdetr.data.samples import Sample, Split
from pfdetr.errors import PFDETRError

NAMES = ["pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"]
REGION, OTHERS = 0, 11


def read_split(folder: Path) -> Split:
    """Read a folder of `images` and, unless it is the challenge split, `annotations`."""
    annotations = child(folder, "annotations")
    texts = texts_by_stem(annotations) if annotations else {}
    samples = []
    for image in images_under(child(folder, "images") or folder / "images"):
        text = text_for(image, texts)
        if texts and text is None:
            raise PFDETRError(f"{image}: there is no {image.stem}.txt for it in {annotations}.")
        rows = read_table(text, truth=True) if text else np.zeros((0, 6))
        objects = rows[(rows[:, 5] != REGION) & (rows[:, 5] != OTHERS)]
        sample = Sample.plain(image, image_size(image), objects[:, :4], objects[:, 5] - 1)
        samples.append(replace(sample, crowd=objects[:, 4] == 0, regions=rows[rows[:, 5] == REGION, :4]))
    report_unused(texts.values(), [text_for(sample.path, texts) for sample in samples])
    return Split.numbered("visdrone", NAMES, samples, labelled=bool(texts))


def read_table(path: Path, truth: bool, categories: Collection[int] = range(OTHERS + 1)) -> np.ndarray:
    """Return the first six columns of an annotation file, or of a result file."""
    table = []
    for row in read_rows(path):
        values = row.numbers()
        if not 6 <= len(values) <= 8:
            raise row.error("expected left,top,width,height,score,category,truncation,occlusion")
        if values[2] < 0 or values[3] < 0:
            raise row.error("the width or height is negative")
        if values[5] not in categories:
            raise row.error(f"the category must be one of {list(categories)[:20]}")
        if truth:
            row.whole(values[4], 0, 1, "score of an annotation")
        table.append(values[:6])
    return np.array(table).reshape(-1, 6)
