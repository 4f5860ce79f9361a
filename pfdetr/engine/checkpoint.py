"""Checkpoint files. `docs/architecture.md` describes the format."""

import io
import pickle
import zipfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

import pfdetr
from pfdetr.engine.network import FORMAT, Network, check_format
from pfdetr.engine.offline import LOGGER
from pfdetr.errors import PFDETRError
from pfdetr.files import BUNDLED_WEIGHTS, write_file

SUFFIXES = (".pt", ".pth")


def save(path: Path, network: Network, train_args: dict[str, Any] | None = None, **state: Any) -> None:
    """Write `network`, and any plain data or tensors in `state`, in place of `path` only once whole."""
    # Ultralytics reads these two from `train_args`, when it is the one to open the file.
    arguments = {**(train_args or {}), "task": "detect", "imgsz": network.yaml["input"]["imgsz"]}
    content = {"format": FORMAT, "pfdetr": pfdetr.__version__, "model": network, "train_args": arguments, "epoch": -1}
    buffer = io.BytesIO()
    torch.save(content | state, buffer)
    write_file(path, buffer.getvalue())


def halved(network: Network) -> Network:
    """Return a copy that is only fit to save. Biases and statistics, which may pass fp16's range, stay as they are."""
    network = deepcopy(network)
    for weight in network.parameters():
        if weight.ndim > 1:
            weight.data = weight.data.half()
    return network


def load(path: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code that it names. The network is under `model`."""
    if not path.is_file():
        raise PFDETRError(f"{path}: no such file.")
    try:
        with torch.serialization.safe_globals([pfdetr.restore_network]):
            content = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(content, dict):
            raise PFDETRError("it is not a PF-DETR checkpoint.")
        check_format(content.get("format", 0))
        if not isinstance(content.get("model"), Network):
            raise PFDETRError("it is not a PF-DETR checkpoint.")
    except PFDETRError as error:
        raise PFDETRError(f"{path}: {error}") from None
    except Exception as error:
        raise PFDETRError(f"{path}: {_why_unreadable(path, error)}") from error
    if path == BUNDLED_WEIGHTS:
        LOGGER.info(f"Loaded the bundled {path.name}, which VisDrone's terms make non-commercial.")
    content["model"].eval()
    return content


def _why_unreadable(path: Path, error: Exception) -> str:
    if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        foreign = sorted(name for name in names if name != "pfdetr.restore_network")
        listed = f" ({', '.join(foreign[:3])})" if foreign else ""
        return f"refused, because it names foreign code{listed} that loading would run. Only PF-DETR's own files load."
    return f"not a readable checkpoint: it is cut short, damaged or of another kind ({type(error).__name__})."
