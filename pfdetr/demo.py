"""The whole cycle on generated scenes, with nothing to download."""

from typing import Any

from pfdetr import options
from pfdetr.data.scenes import write_dataset
from pfdetr.files import make_run_folder
from pfdetr.model import PFDETR

TRAIN_SCENES, VAL_SCENES = 384, 32


def run_demo(**settings: Any) -> float:
    """Train the tiny graph, validate it and predict with it. Returns its mAP50."""
    chosen = options.complete("demo", options.check("demo", settings))
    folder = make_run_folder(chosen.project, chosen.name or "demo", chosen.exist_ok)
    data = write_dataset(folder / "scenes", TRAIN_SCENES, VAL_SCENES, seed=chosen.seed)
    write_dataset(folder / "mosaic", 0, 1, (960, 640), seed=chosen.seed + 1)
    common = {"project": folder, "device": chosen.device, "exist_ok": True, "verbose": False}
    model = PFDETR("rtdetr-tiny-pfdetr.yaml")
    model.train(data=data, seed=chosen.seed, **common)
    map50 = float(model.val(data=data, **common).box.map50)
    model.predict(folder / "scenes" / "images" / "val", save=True, conf=0.4, **common)
    model.predict(folder / "mosaic" / "images" / "val", save=True, conf=0.4, tile=128, name="tiled", **common)
    print(f"\nmAP50 {map50:.3f} on {VAL_SCENES} held-out scenes. The pictures are in:")
    for name, content in (("predict", "detections"), ("tiled", "a large scene, in tiles"), ("train", "curves")):
        print(f"  {folder / name}  ({content})")
    return map50
