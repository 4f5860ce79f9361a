"""Recognises the datasets that describe themselves, VisDrone, NWPU and COCO, by how their folders are laid out."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from pfdetr.data import coco, nwpu, visdrone
from pfdetr.data.folders import child, entries, split_name
from pfdetr.data.samples import Split
from pfdetr.errors import PFDETRError

ONLY = "only"  # the name of a split that `data=` points at directly
Reader = Callable[[], Split]
Readers = dict[str, Reader]


def find_splits(folder: Path, need_images: bool) -> Readers:
    """Return a reader for each split; none if the layout is unknown."""
    if child(folder, nwpu.POSITIVE):
        return {name: partial(nwpu.read_split, folder, name) for name in ("train", "val")}
    found: dict[str, list[Path]] = {}
    for path in [*entries(folder), *entries(child(folder, "annotations") or folder / "annotations")]:
        name, labels = split_name(path), visdrone_folder(path) or coco_file(path)
        if name and labels and not path.name.startswith(("captions_", "person_keypoints_")):
            found.setdefault(name, []).append(labels)
    if labels := None if found else visdrone_folder(folder) or coco_file(folder):
        found = {ONLY: [labels]}
    return {name: partial(_read_one, name, places, need_images) for name, places in found.items()}


def visdrone_folder(path: Path) -> Path | None:
    """Return the VisDrone split that `path` is, or whose `images` it is."""
    path = path.parent if path.name.lower() == "images" else child(path, path.name) or path  # archives repeat the name
    if not child(path, "images"):
        return None
    if any(file.suffix.lower() == ".txt" for file in entries(child(path, "annotations") or path / "annotations")):
        return path
    unlabelled = not child(path, "labels") and not coco_file(path)
    return path if unlabelled and "visdrone" in path.name.lower() else None


def coco_file(path: Path) -> Path | None:
    """Return the JSON that `path` is, or the only one that it holds."""
    files = [*entries(path), *entries(child(path, "annotations") or path / "annotations")] if path.is_dir() else [path]
    jsons = [file for file in files if file.suffix.lower() == ".json"]
    return jsons[0] if len(jsons) == 1 else None


def _read_one(name: str, places: list[Path], need_images: bool) -> Split:
    """VisDrone's own files come before JSON made from them, which has lost the ignored regions."""
    places = [place for place in places if place.is_dir()] or places
    if len(places) > 1:
        raise PFDETRError(f"Both {places[0]} and {places[1]} could be the {name} split. Name one in a dataset YAML.")
    return visdrone.read_split(places[0]) if places[0].is_dir() else coco.read_split(places[0], None, need_images)
