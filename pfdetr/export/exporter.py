"""Export through Ultralytics' exporter, with our metadata and a check against PyTorch."""

import json
import shutil
import tempfile
import warnings
import zipfile
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from ultralytics.engine import exporter as stock
from ultralytics.utils import LOGGER
from ultralytics.utils.export.engine import torch2onnx

from pfdetr.boxes import centred_to_xyxy
from pfdetr.data.dataset import open_dataset
from pfdetr.data.scenes import make_scene
from pfdetr.engine import checkpoint, hardware
from pfdetr.engine.network import FORMAT, Network
from pfdetr.engine.offline import offline
from pfdetr.engine.runners import TorchRunner
from pfdetr.errors import PFDETRError
from pfdetr.export import openvino_ir
from pfdetr.export.calibration import training_inputs
from pfdetr.export.exported import METADATA_KEY, Export
from pfdetr.export.extras import need
from pfdetr.files import BUNDLED_WEIGHTS, free_names, make_run_folder
from pfdetr.tiling.view import View

_NEEDS = {"onnx": ["onnx", "onnxruntime"], "openvino": ["onnx", "openvino"], "engine": ["onnx", "tensorrt"]}
_ONLY_FOR = {"opset": ("onnx", "engine"), "workspace": ("engine",), "dynamic": ("onnx", "openvino", "engine")}
_MAX_PIXELS, _MAX_SCORE = 0.5, 0.01  # for the median of all queries, and of the ten most confident


def export(
    network: Network, origin: Path, view: View, chosen: SimpleNamespace, given: dict[str, Any], callbacks: Any
) -> Path:
    """Write the export beside `origin`, or into a run folder if one is named. It appears only once it has passed."""
    _refuse_what_cannot_work(chosen, given)
    calibration = training_inputs(open_dataset(chosen.data), view) if chosen.quantize == 8 else None
    device = hardware.prepare(chosen.device if chosen.format == "engine" else "cpu", chosen.threads)
    reference = TorchRunner(network, torch.device("cpu"), None, chosen.queries)
    network = deepcopy(network)
    network.set_queries(reference.queries)
    network.yaml["input"]["tile"] = 0  # else it refuses to be exported; the metadata keeps the tiling
    about = {"format": FORMAT, "names": reference.names, "input": view.remembered(), "queries": reference.queries}
    about |= {"longest_side": network.yaml["longest_side"], **reference.size(*view.input_size)}
    about |= {
        "batch": None if chosen.dynamic and chosen.format != "engine" else chosen.batch or 1,
        "dynamic": chosen.dynamic,
    }

    if chosen.project or chosen.name:
        folder = make_run_folder(chosen.project, chosen.name or "export", chosen.exist_ok)
    else:
        is_users_own = origin.suffix.lower() in checkpoint.SUFFIXES and origin != BUNDLED_WEIGHTS
        folder = origin.parent if is_users_own else Path()
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        network.pt_path = str(Path(scratch, f"{origin.stem}.pt"))
        made = _run_exporter(network, view, chosen, about, calibration, callbacks)
        hardware.prepare(device, chosen.threads)
        _check(Export(made), reference, view, chosen, device, calibration)
        names = free_names(folder / (made.name if made.is_dir() else made.stem), "" if made.is_dir() else made.suffix)
        target = next(name for name in names if chosen.exist_ok or not name.exists())
        if made.is_dir() and target.exists():
            shutil.copytree(made, target, dirs_exist_ok=True)
        else:
            made.replace(target)
    LOGGER.info(f"Exported to {target}. Use it as: pfdetr predict model={target} source=...")
    return target


class Exporter(stock.Exporter):
    """Outputs are `output0` (B, queries, 6), as stock RT-DETR's, and `scores` (B, queries, classes)."""

    calibration: list[np.ndarray] | None = None
    onnx_opset = 17

    def export_onnx(self) -> str:
        onnx, file = need("onnx"), self.file.with_suffix(".onnx")
        axes = {name: {0: "batch", 1: "queries"} for name in ("output0", "scores")}
        dynamic = {"images": {0: "batch", 2: "height", 3: "width"}, **axes} if self.args.dynamic else None
        torch2onnx(self.model, self.im, file, self.onnx_opset, ["images"], list(axes), dynamic)
        model = onnx.load(file)
        onnx.helper.set_model_props(model, {key: str(value) for key, value in self.metadata.items()})
        onnx.save(model, file)
        return str(file)

    def export_openvino(self) -> str:
        kind = "_int8" if self.calibration else ""
        folder = self.file.with_name(f"{self.file.stem}{kind}_openvino_model")
        decoder = f"/model.{len(self.model.model) - 1}/"
        openvino_ir.convert(
            Path(self.export_onnx()), folder, self.metadata, self.metadata[METADATA_KEY], decoder, self.calibration
        )
        return str(folder)

    def export_torchscript(self) -> str:
        """Leave out the debugging records, which hold the paths of the exporting machine."""
        file = Path(super().export_torchscript())
        with zipfile.ZipFile(file) as archive:
            members = {name: archive.read(name) for name in archive.namelist() if not name.endswith(".debug_pkl")}
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return str(file)


def _refuse_what_cannot_work(chosen: SimpleNamespace, given: dict[str, Any]) -> None:
    for name, formats in _ONLY_FOR.items():
        if given.get(name) and chosen.format not in formats:
            raise PFDETRError(f"{name} applies to {' and '.join(formats)} exports, not to {chosen.format}.")
    if chosen.format != "engine" and str(given.get("device", "cpu")).lower() != "cpu":
        raise PFDETRError(f"device applies to engine exports. {chosen.format} is written and checked on the CPU.")
    if chosen.quantize == 8 and (chosen.format != "openvino" or chosen.dynamic):  # the two crash on CPUs with AMX
        raise PFDETRError("quantize=8 needs format=openvino, without dynamic.")
    if chosen.quantize == 8 and not chosen.data:
        raise PFDETRError("quantize=8 needs data=, whose training images calibrate it.")
    if chosen.quantize != 8 and "data" in given:
        raise PFDETRError("data has no effect on an export without quantize=8.")
    if chosen.format == "engine":
        if not torch.cuda.is_available():
            raise PFDETRError("format=engine builds on the NVIDIA GPU that will run it, and PyTorch sees none.")
        LOGGER.warning("TensorRT export is untested: it has never run on a GPU. Its self-check follows.")
    for package in _NEEDS.get(chosen.format, []) + ["nncf"] * (chosen.quantize == 8):
        need(package)


def _run_exporter(
    network: Network,
    view: View,
    chosen: SimpleNamespace,
    about: dict[str, Any],
    calibration: list[np.ndarray] | None,
    callbacks: Any,
) -> Path:
    def add_metadata(exporter: Exporter) -> None:
        exporter.metadata[METADATA_KEY] = json.dumps(about)
        if view.tile:  # so that Ultralytics' own predictor refuses the file, instead of shrinking whole images
            exporter.metadata["task"] = "tiled detection; use pfdetr predict"

    arguments = {"format": chosen.format, "imgsz": list(view.input_size[::-1]), "batch": chosen.batch or 1}
    arguments |= {"dynamic": chosen.dynamic, "max_det": about["queries"]}
    if chosen.format == "engine":
        arguments |= {"device": chosen.device or 0, "workspace": chosen.workspace}
    # The exporter notes in the user's settings that it has shown an advertisement, and suggests `yolo` commands.
    with offline(), patch.object(stock, "SETTINGS", {}), patch.object(LOGGER, "info"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer warns of each check on a size, which multiples of 32 all pass
        exporter = Exporter(overrides=arguments, _callbacks={event: [*each] for event, each in callbacks.items()})
        exporter.calibration, exporter.onnx_opset = calibration, chosen.opset
        exporter.add_callback("on_export_start", add_metadata)
        return Path(exporter(network))


def _check(
    made: Export, reference: TorchRunner, view: View, chosen: SimpleNamespace, device: torch.device, inputs: Any
) -> None:
    """Compare with PyTorch in fp32; a dynamic export also at another batch and size."""
    width, height = view.input_size
    random = np.random.default_rng(0)
    batches = [np.stack(inputs[:2]) if inputs else make_scene(random, width, height)[0][None]]
    if chosen.dynamic and chosen.format != "engine":
        batches.append(np.stack([make_scene(random, width + 64, height + 32)[0] for _ in range(2)]))
    runner = made.runner(device, None, view, SimpleNamespace(queries=None, compile=False))
    for images in batches:
        pixels, scores = difference(reference(images), runner(images), images.shape[2:0:-1])
        LOGGER.info(
            f"Against PyTorch at {images.shape[2]}x{images.shape[1]}, the median query differs by "
            f"{np.median(pixels):.2g} px and {np.median(scores):.2g} in score; "
            f"the worst, by {pixels.max():.2g} px and {scores.max():.2g}."
        )
        medians = np.maximum(np.median([pixels, scores], axis=1), np.median([pixels[:10], scores[:10]], axis=1))
        if chosen.quantize != 8 and not (medians <= (_MAX_PIXELS, _MAX_SCORE)).all():
            raise PFDETRError("The export does not compute what the model does, so it was not kept.")


def _cornered(outputs: np.ndarray) -> np.ndarray:
    return np.concatenate([centred_to_xyxy(outputs[..., :4]).clip(0, 1), outputs[..., 4:]], -1)


def difference(expected: np.ndarray, actual: np.ndarray, size: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's largest difference in box, in pixels, and in score. Most confident first."""
    gaps = []
    for ours, theirs in zip(_cornered(expected), _cornered(actual), strict=True):
        rows, columns = linear_sum_assignment(cdist(ours, np.nan_to_num(theirs), "cityblock"))
        gaps.append(np.abs(ours[rows] - theirs[columns])[np.argsort(-ours[rows, 4:].max(1))])
    gap = np.concatenate(gaps)
    return (gap[:, :4] * (size * 2)).max(1), gap[:, 4:].max(1)
