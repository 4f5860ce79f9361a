"""What `data=` points at: finds a dataset's splits, and hands each to the reader of its format."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pfdetr.data import coco, nwpu, visdrone, yolo
from pfdetr.data.folders import IMAGE_SUFFIXES, child, entries, images_under, typed_path
from pfdetr.data.rows import read_rows
from pfdetr.data.samples import Split, class_key, image_ids_for
from pfdetr.errors import PFDETRError
from pfdetr.files import bundled_folder, find_yaml
from pfdetr.yamlfile import load_yaml, refuse_unknown

SPLITS = ("train", "val", "test", "challenge")
ONLY = "only"  # the name of a split that `data=` points at directly
HELD_OUT = 0.1
BUNDLED = ("VisDrone.yaml", "NWPU.yaml")  # these name a folder, from the working one
_YAML_SUFFIXES = (".yaml", ".yml")
_SPLIT_WORDS = {"challenge": "challenge", "test": "test", "val": "val(id(ation)?)?", "train": "train(ing)?"}
# `download` is never run; `roboflow` is that tool's note of origin.
_KEYS = ("path", *SPLITS, "names", "nc", "channels", "boxes", "images", "source", "terms", "download", "roboflow")
Readers = dict[str, Callable[[], Split]]


@dataclass(frozen=True)
class Dataset:
    path: Path
    readers: Readers

    def split(self, name: str | None = None) -> Split:
        """Read a split: `val`, or the only one, unless named."""
        aliases = {"test-dev": "test", "test-challenge": "challenge", "valid": "val"}
        name = aliases.get(name, name) if name else "val" if len(self.readers) > 1 else next(iter(self.readers))
        if ONLY in self.readers and _split_name(self.path) in (None, name):
            name = ONLY
        if name not in self.readers:
            raise PFDETRError(f"{self.path} has no {name} split. Its splits: {', '.join(self.readers)}.")
        split = self.readers[name]()
        if not split.samples:
            raise PFDETRError(f"{self.path}: the {name} split has no images.")
        return split

    def for_training(self) -> tuple[Split, Split]:
        """Return the training and validation splits. Without a val split, the last tenth of the images is held out."""
        train = self.split(None if ONLY in self.readers else "train")
        if not train.counts().any():
            raise PFDETRError(f"{self.path}: found no labelled object to train on.")
        if "val" in self.readers:
            val = self.split("val")
            if not val.labelled:
                raise PFDETRError(f"{self.path}: found no labels for the val split.")
            return train, val
        cut = len(train.samples) - max(1, round(HELD_OUT * len(train.samples)))
        if not cut:
            raise PFDETRError(f"{self.path}: one image cannot serve both training and validation.")
        return train.subset(range(cut)), train.subset(range(cut, len(train.samples)))


def open_dataset(data: str | Path, need_images: bool = True) -> Dataset:
    """Find the splits of a dataset folder, YAML or COCO JSON. Nothing is read until a split is asked for."""
    path = Path(data).expanduser()
    if not path.exists() and path.suffix.lower() in _YAML_SUFFIXES:
        path = find_yaml(data, "datasets")
    if not path.exists():
        raise PFDETRError(f"data={data}: no such file or folder.")
    path = typed_path(".", path)
    if path.name in BUNDLED and path.parent.resolve() == bundled_folder("datasets").resolve():
        path = _root(path, load_yaml(path, as_text=True), Path.cwd())
    if path.is_dir():
        readers = _find_splits(path, need_images)
    elif path.suffix.lower() == ".json":
        readers = {ONLY: partial(coco.read_split, path, None, need_images)}
    elif path.suffix.lower() in _YAML_SUFFIXES:
        readers = _described_splits(path, need_images)
    else:
        raise PFDETRError(f"data={data}: expected a folder, a YAML or a COCO JSON. Unpack an archive first.")
    return Dataset(path, readers)


def _split_name(path: Path) -> str | None:
    words = re.split(r"[^a-z]+", (path.name if path.is_dir() else path.stem).lower())
    return next((name for name, form in _SPLIT_WORDS.items() if any(re.fullmatch(form, w) for w in words)), None)


def _find_splits(folder: Path, need_images: bool, described: bool = False) -> Readers:
    """Recognise a folder by its layout."""
    if child(folder, nwpu.POSITIVE):
        return {name: partial(nwpu.read_split, folder, name) for name in ("train", "val")}
    yamls = [path for path in entries(folder) if path.suffix.lower() in _YAML_SUFFIXES]
    if len(yamls) == 1 and not described:
        return _described_splits(yamls[0], need_images)
    readers: Readers = {}
    for path in [*entries(folder), *entries(child(folder, "annotations") or folder / "annotations")]:
        name = _split_name(path)
        if name and not path.name.startswith(("captions_", "person_keypoints_")):
            if (reader := _self_describing(path, None, need_images)) and name in readers:
                raise PFDETRError(f"{folder}: more than one {name} split. Name the one that you mean in a YAML.")
            readers |= {name: reader} if reader else {}
    if readers:
        return readers
    if reader := _self_describing(folder, None, need_images):
        return {ONLY: reader}
    inner = [path for path in entries(folder) if path.is_dir()]
    if len(inner) == 1 and not inner[0].is_symlink() and inner[0].name.lower() != "images":
        return _find_splits(inner[0], need_images)  # an archive unpacked into a folder of its own
    raise PFDETRError(
        f"{folder}: not laid out as VisDrone, NWPU VHR-10 or COCO. For YOLO labels, give the dataset's YAML, "
        "which names the classes."
    )


def _self_describing(path: Path, image_folder: Path | None, need_images: bool) -> Callable[[], Split] | None:
    """Return a reader for one split of COCO or VisDrone, which bring their own class names."""
    if path.is_file():
        return partial(coco.read_split, path, image_folder, need_images) if path.suffix.lower() == ".json" else None
    path = child(path, path.name) or path  # an archive unpacked into a folder of its own name
    annotations = entries(child(path, "annotations") or path / "annotations")
    jsons = [file for file in [*entries(path), *annotations] if file.suffix.lower() == ".json"]
    texts = any(file.suffix.lower() == ".txt" for file in annotations)
    if child(path, "images") and (
        texts or (not jsons and "visdrone" in path.name.lower() and not child(path, "labels"))
    ):
        return partial(visdrone.read_split, path)
    return _self_describing(jsons[0], image_folder, need_images) if len(jsons) == 1 else None


def _described_splits(path: Path, need_images: bool) -> Readers:
    """Read a dataset YAML. Its paths are relative to it."""
    text = {key: value for key, value in load_yaml(path, as_text=True).items() if value not in ("", "null", "~")}
    refuse_unknown(text, _KEYS, str(path))
    for key, value in text.items():
        many = key in SPLITS and isinstance(value, list) and all(isinstance(item, str) for item in value)
        if not (isinstance(value, str) or many or key in ("names", "roboflow")):
            raise PFDETRError(f"{path}: `{key}` must be one line of text.")
    if text.get("boxes") not in (None, "xywh", "xyxy") or text.get("channels", "3") not in ("1", "3"):
        raise PFDETRError(f"{path}: `boxes` must be xywh or xyxy, and `channels` 1 or 3; choose bands with bands=.")
    root = _root(path, text, path.parent)
    if not any(name in text for name in SPLITS):
        return _find_splits(root, need_images, described=True)
    return {name: partial(_read_described, path, text, root, name, need_images) for name in SPLITS if name in text}


def _root(path: Path, text: dict[str, Any], base: Path) -> Path:
    root = typed_path(text.get("path", "."), base)
    if not root.is_dir():
        raise PFDETRError(_missing(path, root, text))
    return root


def _read_described(path: Path, text: dict[str, Any], root: Path, name: str, need_images: bool) -> Split:
    places = []
    for typed in text[name] if isinstance(text[name], list) else [text[name]]:
        place = typed_path(typed, root)
        if not place.exists() and typed.startswith("../"):  # as Roboflow writes them
            place = typed_path(typed[3:], root)
        if not place.exists():
            raise PFDETRError(_missing(path, typed_path(typed, root), text))
        places.append(place)
    names = _names(path, text)
    image_folder = typed_path(text["images"], root) if "images" in text else None
    readers = [_self_describing(place, image_folder, need_images) for place in places]
    if all(reader and not child(place, "labels") for reader, place in zip(readers, places, strict=True)):
        return _joined(path, [reader() for reader in readers if reader], names if "names" in text else None)
    if names is None:
        raise PFDETRError(f"{path}: `names` is missing. List the classes in the order of their numbers.")
    images = [image for place in places for image in _listed_images(place)]
    return yolo.read_split(images, names, text.get("boxes"))


def _joined(path: Path, splits: list[Split], names: list[str] | None) -> Split:
    first = splits[0]
    for other in [split.names for split in splits] + ([names] if names else []):
        if list(map(class_key, other)) != list(map(class_key, first.names)):
            raise PFDETRError(f"{path}: the classes {other} differ from those of the labels, {first.names}.")
    if len(splits) == 1:
        return first
    samples = [sample for split in splits for sample in split.samples]
    return replace(first, samples=samples, image_ids=image_ids_for(samples))


def _listed_images(place: Path) -> list[Path]:
    if place.is_dir():
        return images_under(place)
    if place.suffix.lower() in IMAGE_SUFFIXES:
        return [place]
    images = []
    for row in read_rows(place, limit=10_000_000):
        images.append(typed_path(row.text, place.parent))
        if not images[-1].is_file():
            raise row.error(f"there is no image at {images[-1]}")
    return images


def _names(path: Path, text: dict[str, Any]) -> list[str] | None:
    names, count = text.get("names"), text.get("nc")
    if count is not None and not (count.isdecimal() and 0 < int(count) <= 100_000):
        raise PFDETRError(f"{path}: `nc` must be the number of classes, not {count}.")
    if names is None:
        return [str(index) for index in range(int(count))] if count else None
    if isinstance(names, dict):
        by_number = {int(key): value for key, value in names.items() if key.isdecimal()}
        if sorted(by_number) != list(range(len(names))):
            raise PFDETRError(f"{path}: `names` must be numbered 0 to {len(names) - 1}, not {', '.join(names)}.")
        names = [by_number[index] for index in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name for name in names)):
        raise PFDETRError(f"{path}: `names` must be a list of class names, such as [car, ship].")
    if count and int(count) != len(names):
        raise PFDETRError(f"{path}: `nc` is {count}, but there are {len(names)} names.")
    return names


def _missing(path: Path, place: Path, text: dict[str, Any]) -> str:
    message = f"{path.name}: the data is not at {place}."
    if "source" in text:
        message += f" Get it from {text['source']}. Terms: {text.get('terms', 'see there')}."
        return f"{message} Then unpack it there, or point at it with data=/its/folder."
    return f"{message} Paths are relative to the YAML." + (" `download:` is never run." if "download" in text else "")
