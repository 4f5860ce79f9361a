"""Finding files in users' folders, whatever their letter case."""

import logging
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from pfdetr.errors import PFDETRError

TIFF_SUFFIXES = {".tif", ".tiff"}
IMAGE_SUFFIXES = {".jpg", ".jpeg", ".mpo", ".png", ".bmp", ".webp", ".jp2", *TIFF_SUFFIXES}
_SPLIT_WORDS = {"challenge": "challenge", "test": "test", "train": "train(ing|val)?", "val": "val(id(ation)?)?"}
_LITTER = (".", "__MACOSX")


def entries(folder: Path) -> list[Path]:
    """List a folder in order, without hidden files and archive litter; [] if it is no folder."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith(_LITTER)) if folder.is_dir() else []


def child(folder: Path, name: str) -> Path | None:
    if (folder / name).exists():
        return folder / name
    return next((path for path in entries(folder) if path.name.casefold() == name.casefold()), None)


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """List the files of these kinds in `folder` and below. Links are followed, each folder once."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith(_LITTER))
        if real not in seen:
            found += [Path(parent, name) for name in names if not name.startswith(_LITTER)]
        seen.add(real)
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def images_under(folder: Path) -> list[Path]:
    images = files_under(folder, IMAGE_SUFFIXES)
    if not images:
        raise PFDETRError(f"{folder}: no images in this folder.")
    return images


def texts_by_stem(folder: Path) -> dict[str, Path]:
    """Index a folder's `.txt` files by their stem, as it is and in lower case. Look up with `text_for`."""
    texts = [path for path in entries(folder) if path.suffix.lower() == ".txt"]
    return {**{path.stem.casefold(): path for path in texts}, **{path.stem: path for path in texts}}


def text_for(image: Path, texts: dict[str, Path]) -> Path | None:
    return texts.get(image.stem) or texts.get(image.stem.casefold()) or texts.get(image.name.casefold())


def report_unused(texts: Iterable[Path], used: list[Path | None]) -> None:
    """Say so when label files belong to no image. If images lack labels too, one or the other was renamed."""
    if unused := sorted(text for text in set(texts) - set(used) if text.stem.lower() not in ("classes", "readme")):
        message = f"{len(unused)} label files have no image, such as {unused[0]}."
        if None in used:
            raise PFDETRError(
                f"{message} And {used.count(None)} images have no label file, so they would pass for background. "
                "Make the names match, or remove the spare label files."
            )
        logging.getLogger("pfdetr").warning(message)


def split_name(path: Path) -> str | None:
    """Return the split that a file or folder is named after."""
    words = re.split(r"[^a-z]+", (path.name if path.is_dir() else path.stem).lower())
    return next((name for name, form in _SPLIT_WORDS.items() if any(re.fullmatch(form, w) for w in words)), None)


def typed_path(text: str, base: Path) -> Path:
    """Resolve a path that a user wrote in a file, with either kind of slash, against that file's folder."""
    return Path(os.path.normpath(base.absolute() / Path(text.strip().replace("\\", "/")).expanduser()))
