"""Writing and running OpenVINO's format."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from pfdetr.engine.extras import need
from pfdetr.engine.runners import to_input
from pfdetr.errors import PFDETRError
from pfdetr.files import write_file

# The decoder's bulk work, which needs no fp32. All the rest of the decoder touches boxes or scores.
_BULK = re.compile(r"/(input_proj|enc_output|value_proj|linear[12])")
_SPECTRAL = re.compile(r"/omni/[^/]+$")
_KEEP_FP32 = "precise_0"


def convert(
    onnx: Path, folder: Path, metadata: dict[str, Any], note: str, decoder: str, calibration: list[np.ndarray] | None
) -> None:
    """Write the model into `folder`; with `calibration`, its bulk work in INT8. `decoder` starts its nodes' names."""
    openvino = need("openvino")
    model = openvino.Core().read_model(onnx)
    if calibration:
        nncf = need("nncf")
        images = nncf.Dataset(calibration, lambda image: to_input(image[None]).contiguous().numpy())
        names = [node.get_friendly_name() for node in _exact_nodes(model, decoder)]
        exact = nncf.IgnoredScope(names=names, validate=False)
        preset = nncf.QuantizationPreset.MIXED
        model = nncf.quantize(model, images, preset=preset, subset_size=len(calibration), ignored_scope=exact)
    model.set_rt_info(note, ["pfdetr", "note"])
    model.set_rt_info(decoder, ["pfdetr", "decoder"])
    openvino.save_model(model, folder / f"{onnx.stem}.xml", compress_to_fp16=False)
    write_file(folder / "metadata.yaml", yaml.safe_dump(metadata, allow_unicode=True))  # for Ultralytics' own loader


def read_note(path: Path) -> str | None:
    model = _read(path)
    return model.get_rt_info(["pfdetr", "note"]).astype(str) if model.has_rt_info(["pfdetr", "note"]) else None


def load(path: Path, reduced: bool, size: tuple[int, int]) -> Callable[[np.ndarray], Any]:
    """Compile for the CPU. With `reduced`, the bulk work runs in bf16; OpenVINO's default would round boxes too."""
    openvino, model = need("openvino"), _read(path)
    for node in _exact_nodes(model, model.get_rt_info(["pfdetr", "decoder"]).astype(str)):
        node.get_rt_info()[_KEEP_FP32] = ""
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if reduced else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda images: request.infer(to_input(images).contiguous().numpy(), share_inputs=True).to_tuple()


def _read(path: Path) -> Any:
    try:
        return need("openvino").Core().read_model(path)
    except RuntimeError as error:
        raise PFDETRError(
            f"{path}: not a readable OpenVINO model. It needs its .bin file, under the same name."
        ) from error


def _exact_nodes(model: Any, decoder: str) -> list[Any]:
    """Return the nodes that must stay in fp32."""

    def exact(name: str) -> bool:
        return bool(_SPECTRAL.search(name)) or (name.startswith(decoder) and not _BULK.search(name))

    return [node for node in model.get_ops() if exact(node.get_friendly_name())]
