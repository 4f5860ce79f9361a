"""What is timed. Imports are inside the functions: stock contenders must not meet any of our code."""

import os
from pathlib import Path
from typing import Any

from benchmarks.harness import Turn

STOCK, OURS = "rtdetr-resnet50.yaml", "rtdetr-r50-pfdetr.yaml"
SIZE = 640


def _repeat(turn: Turn, work: Any, items: int = 1) -> None:
    work()
    while True:
        turn(items)
        work()


def _ours(model: str | Path) -> Any:
    from pfdetr import PFDETR

    return PFDETR(model, pretrained=not str(model).endswith(".yaml"))


def _stock(model: str, literal: bool) -> Any:
    """With `literal`: our graph, its layers computed as their equations read, on Ultralytics' own machinery."""
    from ultralytics import RTDETR

    if not literal:
        return RTDETR(model)
    import pfdetr.engine.registry  # noqa: F401
    from pfdetr import graph
    from pfdetr.nn import omni_kernel, ppa
    from pfdetr.yamlfile import write_yaml
    from tests import literal as equations

    omni_kernel.OmniKernel.forward = equations.omni_kernel
    ppa.PatchAwareAttention.forward = equations.patch_aware_attention
    file = Path(os.environ["YOLO_CONFIG_DIR"], "rtdetr-literal.yaml")
    write_yaml(file, {"nc": 80} | {key: graph.read_graph(OURS)[key] for key in ("backbone", "head")})
    return RTDETR(file)


def our_predict(turn: Turn, source: list[str], model: str | Path, **settings: Any) -> None:
    made = _ours(model)
    _repeat(turn, lambda: [made.predict(image, verbose=False, **settings) for image in source], len(source))


def stock_predict(turn: Turn, source: list[str], model: str = STOCK, threads: int = 0, literal: bool = False) -> None:
    made = _stock(model, literal)
    import torch  # after Ultralytics, as in its own CLI

    made.predict(source[0], imgsz=SIZE, verbose=False)
    if threads:
        torch.set_num_threads(threads)
    _repeat(turn, lambda: [made.predict(image, imgsz=SIZE, verbose=False) for image in source], len(source))


def our_training(turn: Turn, data: Path, batch: int, **settings: Any) -> None:
    made = _ours(OURS)
    made.add_callback("on_train_batch_end", lambda _: turn(batch))
    made.train(data=data, imgsz=SIZE, batch=batch, cache=False, plots=False, project=data.parent / "runs", **settings)


def stock_training(turn: Turn, data: Path, batch: int, threads: int, literal: bool = False) -> None:
    import torch

    made = _stock(STOCK, literal)
    made.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
    made.add_callback("on_train_batch_end", lambda _: turn(batch))
    like_ours = {"batch": batch, "nbs": batch, "optimizer": "AdamW", "lr0": 1e-4, "warmup_bias_lr": 0.0, "mosaic": 0.0}
    made.train(data=str(data), imgsz=SIZE, amp=not literal, plots=False, project=str(data.parent / "runs"), **like_ours)


def our_export(turn: Turn, folder: Path, data: Path, int8: bool, model: str | Path) -> None:
    settings = {"quantize": 8, "data": data} if int8 else {}
    _ours(model).export(format="openvino", project=folder.parent, name=folder.name, **settings)
    _repeat(turn, lambda: None)


def stock_export(turn: Turn, folder: Path, data: Path, int8: bool) -> None:
    from ultralytics import RTDETR

    folder.mkdir()
    RTDETR(STOCK).save(folder / "rtdetr.pt")
    settings = {"quantize": 8, "data": str(data), "split": "train"} if int8 else {}
    RTDETR(folder / "rtdetr.pt").export(format="openvino", imgsz=SIZE, **settings)
    _repeat(turn, lambda: None)


def sahi_predictor(weights: Path, conf: float, threads: int, **settings: Any) -> Any:
    """Return a function from an image to SAHI's result, by SAHI's own loader, at the model's tile size and overlap."""
    import torch
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    from pfdetr import PFDETR

    ours = PFDETR(weights)
    view = dict(ours.model.yaml["input"])
    ours.model.yaml["input"] |= {"tile": 0, "imgsz": view["tile"]}  # SAHI does the tiling
    ours.save(untiled := weights.with_name("untiled.pt"))
    device = "cuda:0" if torch.cuda.is_available() else "cpu"
    model = AutoDetectionModel.from_pretrained(
        "ultralytics", str(untiled), confidence_threshold=conf, image_size=view["tile"], device=device
    )
    grid = (view["tile"], view["tile"], view["overlap"], view["overlap"])

    def predict(image: str) -> Any:
        torch.set_num_threads(threads)
        return get_sliced_prediction(image, model, *grid, verbose=0, **settings)

    return predict


def sahi_predict(turn: Turn, source: list[str], weights: Path, threads: int, batch: int) -> None:
    """At its fastest: plain NMS, and no extra pass over the whole image."""
    predict = sahi_predictor(
        weights, 0.25, threads, batch_size=batch, perform_standard_pred=False, postprocess_type="NMS"
    )
    _repeat(turn, lambda: [predict(image) for image in source], len(source))
