"""The one way to read text, to write a file, to find a bundled file and to make a run folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from pfdetr.errors import PFDETRError, suggestion

PACKAGE = Path(__file__).parent
BUNDLED_WEIGHTS = PACKAGE / "weights" / "pfdetr-r18-visdrone.pt"


def read_text(path: Path, max_bytes: int) -> str:
    """Read UTF-8 text, with or without a byte-order mark, from a file of at most `max_bytes`."""
    if not path.is_file():
        raise PFDETRError(f"{path}: no such file.")
    if path.stat().st_size > max_bytes:
        raise PFDETRError(f"{path}: the file is larger than the limit of {max_bytes >> 20} MB for its kind.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PFDETRError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            if path.exists():  # a power cut must not trade the old contents for none
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise PFDETRError(f"{path}: could not be written: {error.strerror or error}.") from error
    finally:
        if partial.is_file():
            partial.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any, indent: int | None = None) -> None:
    write_file(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")


def bundled_folder(kind: str) -> Path:
    """Return `cfg` or `datasets`: inside the package in a wheel, beside it in a checkout."""
    return PACKAGE / kind if (PACKAGE / kind).is_dir() else PACKAGE.parent / kind


def find_yaml(name: str | Path, kind: str) -> Path:
    """Return the user's file if it exists, else the bundled file of that bare name."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    bundled = {file.name: file for file in sorted(bundled_folder(kind).glob("*.yaml"))}
    for bare, file in bundled.items():
        if path.as_posix().lower() in (bare.lower(), f"{kind}/{bare}".lower()):
            return file
    raise PFDETRError(f"{name}: no such file.{suggestion(path.name, bundled)} Bundled: {', '.join(bundled)}.")


def find_model(name: str | Path) -> Path:
    """Return the user's path, or `BUNDLED_WEIGHTS` for any path to them, and for their bare name if that is free."""
    path = Path(name).expanduser()
    is_bundled = path.resolve() == BUNDLED_WEIGHTS.resolve() if path.is_file() else path == Path(BUNDLED_WEIGHTS.name)
    return BUNDLED_WEIGHTS if is_bundled else path


def free_names(path: Path, suffix: str = "") -> Iterator[Path]:
    """Yield `path`, then `path-2`, `path-3` and so on, each with `suffix` appended."""
    for number in count(1):
        yield path.with_name(path.name + (f"-{number}" if number > 1 else "") + suffix)


def free_name(path: Path, suffix: str = "") -> Path:
    return next(name for name in free_names(path, suffix) if not name.exists())


def run_folder(project: str | None, name: str) -> Path:
    return (Path(project or "runs/detect").expanduser() / name).resolve()


def make_run_folder(project: str | None, name: str, exist_ok: bool) -> Path:
    """Create `project/name`, or the first free `name-N` unless `exist_ok`. Safe when runs start side by side."""
    wanted = run_folder(project, name)
    wanted.parent.mkdir(parents=True, exist_ok=True)
    folders = free_names(wanted)
    while True:
        try:
            (folder := next(folders)).mkdir(exist_ok=exist_ok)
            return folder
        except FileExistsError:
            continue
