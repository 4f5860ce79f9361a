"""What precision and merging cost in AP: `python -m benchmarks.accuracy WEIGHTS DATA [--only ...]`."""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contenders import sahi_predictor
from pfdetr import PFDETR
from pfdetr.data.dataset import open_dataset
from pfdetr.data.samples import Detections
from pfdetr.engine import hardware
from pfdetr.metrics import coco

SAHI_CONF = 0.05  # for both sides: SAHI makes a Python object of every box
SAHI_MERGES = [("GREEDYNMM", "IOS", 0.5), ("NMS", "IOS", 0.5), ("NMS", "IOU", 0.5), ("NMS", "IOU", 0.6)]


def report(name: str, scores: dict[str, Any]) -> None:
    print(f"| {name} | " + " | ".join(f"{scores[key]:.4f}" for key in ("AP", "AP50", "APs")) + " |", flush=True)


def precision(weights: Path, data: str, work: Path) -> None:
    common = {"data": data, "plots": False, "save_json": False, "project": work}
    model = PFDETR(weights)
    report("PyTorch, fp32", model.val(**common, amp=False).scores["coco"])
    report("PyTorch, default precision", model.val(**common).scores["coco"])
    report("OpenVINO, default precision", PFDETR(model.export(format="openvino")).val(**common).scores["coco"])
    report(
        "OpenVINO, INT8", PFDETR(model.export(format="openvino", quantize=8, data=data)).val(**common).scores["coco"]
    )


def sahi(weights: Path, data: str, work: Path) -> None:
    from sahi.predict import POSTPROCESS_NAME_TO_CLASS

    split, model = open_dataset(data).split(), PFDETR(weights)

    def scored(tables: list[Any]) -> dict[str, Any]:
        rows = [np.array(table, float).reshape(-1, 6) for table in tables]
        return coco.evaluate(split, [Detections(r[:, :4], r[:, 4], r[:, 5].astype(int)) for r in rows])

    results = (model.predict(sample.path, conf=SAHI_CONF, verbose=False)[0].boxes for sample in split.samples)
    report("our predict()", scored([np.c_[b.xyxy[:, :2], b.xywh[:, 2:], b.conf, b.cls] for b in results]))
    # The slices go through the network once, unmerged, and then through each of SAHI's merges.
    unmerged = {"postprocess_type": "NMS", "postprocess_match_metric": "IOU", "postprocess_match_threshold": 2}
    threads = hardware.allowed_threads()
    predict = sahi_predictor(weights, SAHI_CONF, threads, batch_size=4, perform_standard_pred=False, **unmerged)
    tables: dict[Any, list[Any]] = {merge: [] for merge in SAHI_MERGES}
    for sample in split.samples:
        found = predict(str(sample.path)).object_prediction_list
        for kind, metric, threshold in SAHI_MERGES:
            merged = POSTPROCESS_NAME_TO_CLASS[kind](threshold, metric, class_agnostic=False)(list(found))
            tables[kind, metric, threshold].append([[*o.bbox.to_xywh(), o.score.value, o.category.id] for o in merged])
    for merge, table in tables.items():
        report("SAHI, {} at {} {}".format(*merge), scored(table))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="a checkpoint; for SAHI, one trained on tiles at scale 1")
    parser.add_argument("data")
    parser.add_argument("--only", nargs="+", choices=("precision", "sahi"), default=("precision", "sahi"))
    chosen = parser.parse_args()
    print("| COCO protocol | AP | AP50 | APs |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for part in chosen.only:
            {"precision": precision, "sahi": sahi}[part](
                Path(shutil.copy(chosen.weights, scratch)), chosen.data, Path(scratch)
            )
