"""NWPU VHR-10: rows of `(x1,y1),(x2,y2),class`. It has no official split; ours is in `read_split`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from pfdetr.boxes import xyxy_to_ltwh
from pfdetr.data.folders import IMAGE_SUFFIXES, child, files_under, images_under, text_for, texts_by_stem
from pfdetr.data.images import image_size
from pfdetr.data.rows import read_rows
from pfdetr.data.samples import Sample, Split
from pfdetr.errors import PFDETRError

NAMES = [
    *("airplane", "ship", "storage tank", "baseball diamond", "tennis court"),
    *("basketball court", "ground track field", "harbor", "bridge", "vehicle"),
]
POSITIVE, NEGATIVE, TRUTH = "positive image set", "negative image set", "ground truth"
NEGATIVE_IDS_FROM = 1000  # both folders number their images from 1
_NUMBER = r"\s*(-?\d+(?:\.\d*)?)\s*"
_CORNER = rf"\s*\({_NUMBER},{_NUMBER}\)\s*"
_ROW = re.compile(rf"{_CORNER},{_CORNER},{_NUMBER},?")


def read_split(folder: Path, name: str) -> Split:
    """Read `val`, which is every image whose number 5 divides, negative ones too, or `train`, which is the rest."""
    texts = texts_by_stem(child(folder, TRUTH) or folder / TRUTH)
    samples, ids = [], []
    positives = images_under(child(folder, POSITIVE) or folder / POSITIVE)
    negatives = files_under(child(folder, NEGATIVE) or folder / NEGATIVE, IMAGE_SUFFIXES)
    for images, first_id in ((positives, 0), (negatives, NEGATIVE_IDS_FROM)):
        for image in images:
            if not image.stem.isdecimal():
                raise PFDETRError(f"{image}: NWPU's images are named by number, which decides their split.")
            if (int(image.stem) % 5 == 0) == (name == "val"):
                rows = _read_truth(image, texts) if images is positives else np.zeros((0, 5))
                samples.append(Sample.plain(image, image_size(image), xyxy_to_ltwh(rows[:, :4]), rows[:, 4] - 1))
                ids.append(first_id + int(image.stem))
    return replace(Split.numbered("nwpu", NAMES, samples), image_ids=ids)


def _read_truth(image: Path, texts: dict[str, Path]) -> np.ndarray:
    text = text_for(image, texts)
    if text is None:
        raise PFDETRError(f"{image}: there is no {image.stem}.txt for it in '{TRUTH}'.")
    table = []
    for row in read_rows(text):
        match = _ROW.fullmatch(row.text)
        if not match:
            raise row.error("expected (x1,y1),(x2,y2),class")
        x1, y1, x2, y2, label = map(float, match.groups())
        if x2 < x1 or y2 < y1:
            raise row.error("the second corner is above or left of the first")
        table.append([x1, y1, x2, y2, row.whole(label, 1, len(NAMES), "class")])
    return np.array(table).reshape(-1, 5)
