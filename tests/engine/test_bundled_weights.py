import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from pfdetr import PFDETR, PFDETRError, cli, files, graph, options
from pfdetr.boxes import ltwh_to_xyxy
from pfdetr.data.dataset import open_dataset
from pfdetr.engine import training
from pfdetr.export import exporter
from pfdetr.files import BUNDLED_WEIGHTS
from tests.helpers import share_found, write_image


@pytest.fixture(scope="module")
def bundled():
    return PFDETR()


def test_the_file_is_small_and_is_the_small_graph(bundled):
    assert BUNDLED_WEIGHTS.stat().st_size <= 30e6
    small = graph.with_queries(graph.read_graph("rtdetr-r18-pfdetr.yaml"), 150)
    assert graph.rows(bundled.model.yaml) == graph.rows(small)
    assert (bundled.model.yaml["loss"], bundled.view({}).tile) == (small["loss"], 256)
    assert bundled.model.yaml["recipe"].items() >= small["recipe"].items()
    assert (bundled.names[0], bundled.names[3], len(bundled.names)) == ("pedestrian", "car", 10)


def test_it_finds_the_nearer_cars_and_people_of_a_real_scene(bundled, real_data):
    split = open_dataset(real_data / "data" / "VisDrone").split("val")
    sample = max(split.samples, key=lambda s: min(np.sum(s.classes == 0), np.sum(s.classes == 3)))
    (result,) = bundled.predict(sample.path)
    rows = np.c_[sample.classes, ltwh_to_xyxy(sample.boxes)]
    near = sample.boxes[:, 2:].max(1) >= 20
    assert share_found(result, rows[near & (sample.classes == 3)]) > 0.8
    assert share_found(result, rows[near & (sample.classes == 0)]) > 0.4
    assert len(result.boxes) < 2 * len(rows)


def test_it_is_the_commands_default_whatever_the_working_folder_holds(bundled, trained):
    shutil.copy(trained, BUNDLED_WEIGHTS.name)
    assert len(PFDETR(BUNDLED_WEIGHTS.name).names) == 3
    assert cli.main(["predict", f"source={write_image('a.jpg')}", "conf=0.001"]) == 0
    found = {row["class"] for row in json.loads(Path("runs/detect/predict/a.json").read_text())}
    assert found
    assert found <= set(bundled.names.values())


def test_one_command_fine_tunes_it_on_other_classes(bundled, few_scenes):
    assert cli.main(["train", f"data={few_scenes}", "tile=64", "steps=1", "lr0=0", "plots=False"]) == 0
    tuned = PFDETR("runs/detect/train/weights/best.pt")
    assert len(tuned.names) == 3
    before, after = (next(model.model.model[19].parameters()) for model in (bundled, tuned))
    torch.testing.assert_close(after, before)


def test_its_bare_name_fills_a_graph(bundled):
    filled = PFDETR("rtdetr-r18-pfdetr.yaml", pretrained=BUNDLED_WEIGHTS.name)
    torch.testing.assert_close(filled.model.state_dict(), bundled.model.state_dict())


def test_it_never_stands_in_for_a_model_that_was_meant(bundled):
    with pytest.raises(PFDETRError, match="has weights of its own"):
        PFDETR(pretrained=False)
    with pytest.raises(PFDETRError, match=r"cfg= is for rtdetr-r18-pfdetr\.yaml"):
        bundled.train(cfg="visdrone-stage1.yaml")
    with pytest.raises(PFDETRError, match="resume needs a run"):
        bundled.train(resume=True)


def test_its_export_lands_in_the_working_folder_by_whatever_path_it_is_named(trained, monkeypatch):
    for module in (files, exporter):  # the tiny model exports faster
        monkeypatch.setattr(module, "BUNDLED_WEIGHTS", trained)
    assert Path(PFDETR(os.path.relpath(trained)).export(format="torchscript")).resolve().parent == Path.cwd()


@pytest.mark.parametrize("stage", [1, 2])
def test_its_recipes_hold_settings_that_training_takes(stage):
    given = options.check("train", {"cfg": f"visdrone-stage{stage}.yaml"})
    assert training.check_settings(graph.read_graph(given["model"]), given).tile == 256
