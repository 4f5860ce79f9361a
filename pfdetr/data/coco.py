"""COCO JSON, with crowd boxes and ids of any kind."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from pfdetr.data.folders import child, entries, split_name, typed_path
from pfdetr.data.images import image_size
from pfdetr.data.samples import MAX_OBJECTS, Sample, Split
from pfdetr.errors import PFDETRError
from pfdetr.files import read_text

MAX_BYTES = 2 << 30


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_BYTES))
    except json.JSONDecodeError as error:
        raise PFDETRError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise PFDETRError(f"{path}: nested far deeper than a COCO file is.") from None


def read_split(path: Path, image_folder: Path | None = None, need_images: bool = True) -> Split:
    """Classes are in the order of their ids. Scoring goes without `need_images`, if the file gives their sizes."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise PFDETRError(f"{path}: expected a COCO dataset, with `images` and `categories`; this looks like results.")
    images = _by_id(path, content, "images", "file_name")
    categories = _by_id(path, content, "categories", "name")
    category_ids = sorted(categories, key=lambda id_: (isinstance(id_, str), id_))
    annotations = content.get("annotations")
    tables = _read_annotations(path, annotations or [], list(images), category_ids)
    first = next(iter(images.values()))["file_name"]
    folder = image_folder or _find_images(path, first)
    samples = []
    for id_, image in images.items():
        file = typed_path(image["file_name"], folder)
        size: Any = (image.get("width"), image.get("height"))
        stated = all(is_number(side) and side > 0 for side in size)
        if need_images or not stated:
            if not file.is_file():
                file = child(file.parent, file.name) or file
            if not file.is_file():
                raise PFDETRError(f"{path}: image {id_} is not at {file}. Name its folder with `images:` in a YAML.")
            actual = image_size(file)
            if stated and actual != size:
                raise PFDETRError(f"{path}: image {id_} is said to be {size}, but upright, {file} is {actual}.")
            size = actual
        table = np.array(tables[id_]).reshape(-1, 7)
        boxes, classes, crowd, areas = table[:, :4], table[:, 4].astype(int), table[:, 5] > 0, table[:, 6]
        samples.append(Sample(file, (int(size[0]), int(size[1])), boxes, classes, crowd, areas))
    names = [categories[id_]["name"] for id_ in category_ids]
    return Split("coco", names, samples, list(images), category_ids, labelled=bool(annotations))


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def box_problem(box: Any) -> str:
    """Say what is wrong with a `bbox`, or return ""."""
    if not (isinstance(box, list) and len(box) == 4 and all(map(is_number, box))):
        return f"`bbox` must be four numbers, [left, top, width, height], not {str(box)[:60]}"
    return f"`bbox` {box} has a negative width or height" if box[2] < 0 or box[3] < 0 else ""


def _by_id(path: Path, content: dict[str, Any], key: str, text: str) -> dict[Any, dict[str, Any]]:
    if not isinstance(content.get(key), list) or not content[key]:
        raise PFDETRError(f"{path}: expected a list of `{key}`.")
    found = {}
    for index, item in enumerate(content[key]):
        if not (isinstance(item, dict) and isinstance(item.get(text), str) and type(item.get("id")) in (int, str)):
            raise PFDETRError(f"{path}, {key}[{index}]: expected an `id` and a `{text}`.")
        if item["id"] in found:
            raise PFDETRError(f"{path}, {key}[{index}]: the id {item['id']} is repeated.")
        found[item["id"]] = item
    return found


def _read_annotations(path: Path, items: Any, image_ids: list[Any], category_ids: list[Any]) -> dict[Any, list[Any]]:
    """Return rows of box, class, crowd and area, by image id."""
    tables: dict[Any, list[Any]] = {id_: [] for id_ in image_ids}
    classes = {id_: index for index, id_ in enumerate(category_ids)}
    for index, item in enumerate(items if isinstance(items, list) else [items]):
        item = item if isinstance(item, dict) else {}
        image, category, crowd = item.get("image_id"), item.get("category_id"), item.get("iscrowd") or 0
        if problem := box_problem(item.get("bbox")):
            pass
        elif isinstance(image, list | dict) or image not in tables:
            problem = f"no image has the id {image!r}"
        elif isinstance(category, list | dict) or category not in classes:
            problem = f"no category has the id {category!r}"
        elif crowd not in (0, 1):
            problem = f"`iscrowd` must be 0 or 1, not {crowd!r}"
        elif len(tables[image]) >= MAX_OBJECTS:
            problem = f"image {image} has more than the limit of {MAX_OBJECTS:,} objects"
        if problem:
            raise PFDETRError(f"{path}, annotations[{index}]: {problem}.")
        box = item["bbox"]
        area = item["area"] if is_number(item.get("area")) and item["area"] > 0 else box[2] * box[3]
        tables[image].append([*map(float, box), classes[category], crowd, area])
    return tables


def _find_images(path: Path, first: str) -> Path:
    """Return the folder near the JSON that holds the image `first`. Those named after the same split come first."""
    shared = [base / name for base in (path.parent, path.parent.parent) for name in ("", "images", "data")]
    split = split_name(path) or split_name(path.parent)
    named = [f for base in shared for f in entries(base) if f.is_dir() and split and split_name(f) == split]
    own = [folder / name for folder in named for name in ("", "images")]
    folders = [*own, *shared] if split_name(path) else [*shared[:3], *own, *shared[3:]]
    files = ((folder, typed_path(first, folder)) for folder in folders)
    return next((folder for folder, file in files if child(file.parent, file.name)), path.parent)
