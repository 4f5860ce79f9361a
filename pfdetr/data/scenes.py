"""Generated scenes that look like aerial photographs, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np

from pfdetr.boxes import area, intersect
from pfdetr.files import write_file

NAMES = ["car", "tank", "pool"]
_GROUND = np.array([[62, 104, 78], [84, 118, 128], [70, 96, 92], [96, 126, 140]])  # BGR fields
_OBJECTS_A_MEGAPIXEL = 350


def make_scene(random: np.random.Generator, width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """Return BGR pixels, and rows of class, x1, y1, x2, y2."""
    fields = _GROUND[random.integers(len(_GROUND), size=(height // 48 + 2, width // 48 + 2))].astype(np.uint8)
    picture = cv2.resize(fields, (width, height), interpolation=cv2.INTER_NEAREST)
    for _ in range(1 + (width + height) // 300):
        ends = random.integers(0, [width, height], (2, 2))
        axis = random.integers(2)
        ends[:, axis] = 0, (width, height)[axis]  # a road crosses the whole scene
        cv2.line(picture, *ends.tolist(), (92, 92, 96), 9, cv2.LINE_AA)
    rows = np.zeros((0, 5), int)
    for _ in range(1 + random.poisson(_OBJECTS_A_MEGAPIXEL * width * height / 1e6)):
        label = int(random.integers(len(NAMES)))
        side = random.integers(10, 19)
        size = random.permutation([(side, side * 6 // 10 + 1), (side, side), (side + 6, side)][label])
        corner = random.integers(0, [width, height] - size)
        box = np.r_[corner, corner + size]
        if not area(intersect(rows[:, 1:], box + np.array([-3, -3, 3, 3]))).any():
            _paint(picture[box[1] : box[3], box[0] : box[2]], label, random)
            rows = np.r_[rows, [[label, *box]]]
    grain = random.normal(0, 5, (height, width, 1))
    return (cv2.GaussianBlur(picture, (0, 0), 0.6) + grain).clip(0, 255).astype(np.uint8), rows


def write_dataset(folder: Path, train: int, val: int, size: tuple[int, int] = (128, 128), seed: int = 0) -> Path:
    """Write scenes with YOLO labels, and return the dataset's YAML."""
    random = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for number in range(count):
            picture, rows = make_scene(random, *size)
            boxes = np.c_[(rows[:, 1:3] + rows[:, 3:]) / 2, rows[:, 3:] - rows[:, 1:3]] / (size * 2)
            lines = (
                f"{label} {' '.join(map(str, box))}\n" for label, box in zip(rows[:, 0], boxes.tolist(), strict=True)
            )
            write_file(
                folder / "images" / split / f"{split}{number:04}.jpg", cv2.imencode(".jpg", picture)[1].tobytes()
            )
            write_file(folder / "labels" / split / f"{split}{number:04}.txt", "".join(lines))
    write_file(folder / "scenes.yaml", f"train: images/train\nval: images/val\nnames: [{', '.join(NAMES)}]\n")
    return folder / "scenes.yaml"


def _paint(patch: np.ndarray, label: int, random: np.random.Generator) -> None:
    height, width = patch.shape[:2]
    if NAMES[label] == "car":
        patch[:] = random.integers([20, 20, 190], [70, 130, 255])
        patch[height // 3 : -(height // 3), width // 3 : -(width // 3)] //= 2
    elif NAMES[label] == "tank":
        y, x = np.ogrid[:height, :width]
        radius = np.hypot(x + 0.5 - width / 2, y + 0.5 - height / 2) / (width / 2)
        patch[radius <= 1] = random.integers(215, 250)
        patch[radius <= 0.3] = 160
    else:
        patch[:] = (200, 210, 215)
        patch[1:-1, 1:-1] = random.integers([200, 150, 20], [255, 200, 80])
