import json
import shutil
from pathlib import Path

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import pfdetr
from pfdetr import PFDETR, PFDETRError
from pfdetr.data.scenes import NAMES, write_dataset
from tests.helpers import scene, write, write_image


def relabelled(scenes, names):
    folder = Path("set")
    shutil.copytree(scenes.parent / "images/val", folder / "images/val", dirs_exist_ok=True)
    for file in (scenes.parent / "labels/val").iterdir():
        lines = [f"{(int(line[0]) + 1) % 3}{line[1:]}" for line in file.read_text().splitlines()]
        write(folder / "labels/val" / file.name, "\n".join(lines))
    return write(folder / "data.yaml", f"val: images/val\nnames: {names}")


@pytest.fixture
def as_visdrone(trained):
    """The trained model under three of VisDrone's class names, and scenes in that layout."""
    model = PFDETR(trained)
    model.model.names = {0: "car", 1: "bus", 2: "van"}
    for seed in range(3):
        pixels, rows = scene(300, 200, seed)
        lines = [
            f"{x1},{y1},{x2 - x1},{y2 - y1},1,{[4, 9, 5][label]},0,0"
            for label, x1, y1, x2, y2 in rows
            if x1 > 100 or x2 > 100
        ]
        write("V/VisDrone2019-DET-val/annotations/" + f"s{seed}.txt", "\n".join([*lines, "0,0,100,200,0,0,0,0"]))
        for split in ("val", "test-challenge"):
            write_image(f"V/VisDrone2019-DET-{split}/images/s{seed}.jpg", pixels)
    return model


def test_classes_are_matched_by_name(trained, scenes):
    model = PFDETR(trained)
    expected = model.val(plots=False).box.map50  # on the run's own data
    assert expected > 0.7
    assert model.val(data=relabelled(scenes, ["Pool", *NAMES[:2], "other"]), plots=False).box.map50 == pytest.approx(
        expected
    )
    renamed = relabelled(scenes, ["lake", *NAMES[:2]])
    with pytest.raises(PFDETRError, match="no class named lake"):
        model.val(data=renamed)
    assert model.val(data=renamed, classes=[1, 2], plots=False).box.map50 > 0.7


def test_the_files_that_val_writes_score_the_same_elsewhere(as_visdrone):
    metrics = as_visdrone.val(data="V")
    folder = metrics.save_dir
    report = json.loads((folder / "metrics.json").read_text())
    assert min(report["coco"]["AP50"], report["visdrone"]["AP50"], metrics.box.map50) > 0.7
    assert report["coco"]["AP50"] == pytest.approx(metrics.box.map50, abs=0.03)
    assert report["model"]["GFLOPs"] > 0
    assert {"confusion_matrix.png", "BoxPR_curve.png"} < {path.name for path in folder.iterdir()}
    for results in ("predictions.json", "visdrone"):
        again = pfdetr.score(data="V", results=folder / results)
        assert (again["coco"], again["visdrone"]) == (report["coco"], report["visdrone"])
    truth = COCO(str(folder / "ground_truth.json"))
    evaluator = COCOeval(truth, truth.loadRes(str(folder / "predictions.json")), "bbox")
    evaluator.params.maxDets = [1, 10, 500]
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    assert evaluator.stats[[1, 3]] == pytest.approx([report["coco"]["AP50"], report["coco"]["APs"]], abs=1e-6)


def test_a_split_without_annotations_gets_a_submission(as_visdrone):
    folder = as_visdrone.val(data="V", split="test-challenge", plots=False).save_dir
    rows = [line.split(",") for line in (folder / "visdrone/s0.txt").read_text().splitlines()]
    assert {(len(row), row[5]) for row in rows} == {(8, "4"), (8, "5"), (8, "9")}
    assert "coco" not in json.loads((folder / "metrics.json").read_text())


def test_a_whole_image_model_is_scored_on_a_huge_raster_as_it_predicts_there(trained):
    model = PFDETR(trained)
    model.model.yaml["input"]["tile"] = 0
    assert model.val(data=write_dataset(Path("huge"), 0, 1, (2200, 128)), plots=False).box.map50 > 0.7


def test_the_limit_on_detections_follows_the_queries(trained):
    for queries in (5, 60):
        folder = PFDETR(trained).val(tile=0, queries=queries, conf=0, plots=False).save_dir
        assert len(json.loads((folder / "predictions.json").read_text())) == 16 * queries
