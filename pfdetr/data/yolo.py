"""YOLO labels: a text file an image, with rows of `class cx cy w h` as shares of the image's sides."""

from functools import cache
from pathlib import Path

import numpy as np

from pfdetr.boxes import area, centred_to_xyxy, xyxy_to_ltwh
from pfdetr.data.folders import child, report_unused, text_for, texts_by_stem
from pfdetr.data.images import image_size
from pfdetr.data.rows import Row, read_rows
from pfdetr.data.samples import Sample, Split

_FARTHEST = 1.5  # a box may overhang the image; past this, the values are pixels


def read_split(images: list[Path], names: list[str], layout: str | None, whole_folders: bool) -> Split:
    """An image without a label file is background. `layout` is `xywh` or `xyxy` where the dataset's YAML says so."""
    texts_in = cache(_texts_for_folder)
    texts = [text_for(image, texts_in(image.parent)) for image in images]
    if whole_folders:
        report_unused((text for folder in {i.parent for i in images} for text in texts_in(folder).values()), texts)
    rows = [list(read_rows(text)) if text else [] for text in texts]
    tables = [_read_table(file_rows, len(names)) for file_rows in rows]
    if layout is None:
        _refuse_corners(rows, tables)
    samples = []
    for image, file_rows, table in zip(images, rows, tables, strict=True):
        corners = table[:, 1:] if layout == "xyxy" else centred_to_xyxy(table[:, 1:])
        for index in np.flatnonzero((corners[:, 2:] < corners[:, :2]).any(1)):
            raise file_rows[index].error("the width or height is negative")
        clipped = corners.clip(0, 1)
        for index in np.flatnonzero((area(corners) > 0) & (area(clipped) == 0)):
            raise file_rows[index].error("the box lies outside the image")
        size = image_size(image)
        samples.append(Sample.plain(image, size, xyxy_to_ltwh(clipped * (size * 2)), table[:, 0]))
    return Split.numbered("yolo", names, samples, labelled=any(texts))


def _texts_for_folder(folder: Path) -> dict[str, Path]:
    """Labels lie where the path's last `images` is `labels`, or else beside the images."""
    for parent in (folder, *folder.parents):
        if parent.name.lower() == "images":
            labels: Path | None = parent.parent
            for part in ("labels", *folder.relative_to(parent).parts):
                labels = labels and child(labels, part)
            if labels:
                return texts_by_stem(labels)
    return texts_by_stem(child(folder, "labels") or folder)


def _read_table(rows: list[Row], classes: int) -> np.ndarray:
    """Return (N, 5). An outline, of an oriented box or a mask, gives the box around it."""
    numbers = [row.numbers() for row in rows]
    fewest_corners = 3 if any(len(values) >= 9 for values in numbers) else 4  # alone, 3 could be a score and an id
    table = []
    for row, (label, *values) in zip(rows, numbers, strict=True):
        if len(values) != 4 and (len(values) % 2 or len(values) < 2 * fewest_corners):
            extra = "; remove any score and track id" if len(values) in (5, 6) else ""
            raise row.error(f"expected 5 values, class cx cy w h, but found {len(values) + 1}{extra}")
        if max(map(abs, values)) > _FARTHEST:
            raise row.error("the values must be shares of the image's width and height, 0 to 1, not pixels")
        if len(values) > 4:
            (x1, x2), (y1, y2) = ((min(side), max(side)) for side in (values[::2], values[1::2]))
            values = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        table.append([row.whole(label, 0, classes - 1, "class"), *values])
    return np.array(table).reshape(-1, 5)


def _refuse_corners(rows: list[list[Row]], tables: list[np.ndarray]) -> None:
    """Rows of `x1 y1 x2 y2` often pass for centres and sizes, so look at all of a split's, and of each file's."""
    ordered = [bool((table[:, 3:] > table[:, 1:3]).all()) for table in tables]
    every_file = all(ordered)
    for file_rows, table, is_ordered in zip(rows, tables, ordered, strict=True):
        if file_rows and is_ordered and (every_file or _strains_centres(table[:, 1:])):
            raise file_rows[0].error(
                "these labels could be corners, x1 y1 x2 y2, where YOLO has a centre and a size. "
                "Say which in the dataset's YAML, with `boxes: xyxy` or `boxes: xywh`"
            )


def _strains_centres(boxes: np.ndarray) -> bool:
    """Tell whether a box, read as a centre and a size, overhangs far, or fills half the image from off its centre."""
    corners = centred_to_xyxy(boxes)
    lopsided = (area(corners) > 0.5) & (corners[:, 2:] > 0.999).all(1) & (corners[:, :2] > 0.001).all(1)
    return bool(lopsided.any() or (np.abs(corners - 0.5) > 0.6).any())
