import csv
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from pfdetr import PFDETR, PFDETRError, cli, files, graph
from pfdetr.engine import checkpoint, schedule, training
from pfdetr.engine.budget import Budget
from tests.helpers import FORMAT_1, ROOT, TINY, snapshot, write, write_image

LAST = Path("runs/detect/train/weights/last.pt")


def interrupted(event, epoch, **settings):
    def interrupt(trainer):
        if getattr(trainer, "epoch", None) == epoch:
            raise KeyboardInterrupt

    model = PFDETR(TINY)
    model.add_callback(event, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.train(**settings)


def weights(path):
    return checkpoint.load(Path(path))["model"].state_dict()


def losses(path):
    rows = csv.DictReader(Path(path).parent.with_name("results.csv").read_text().splitlines())
    return [(row["epoch"], row["train/giou_loss"], row["lr/pg0"]) for row in rows]


@pytest.mark.parametrize(
    ("event", "epoch", "optimizer"),
    [("on_train_batch_end", 0, "AdamW"), ("on_train_epoch_end", 1, "Muon"), ("on_model_save", 2, "AdamW")],
)
def test_a_moved_run_resumes_from_another_folder_to_the_same_weights(event, epoch, optimizer, quick, monkeypatch):
    settings = quick | {"epochs": 3, "nwd": 0.25, "mosaic": 0.5, "close_mosaic": 1, "clip": 0.3, "optimizer": optimizer}
    PFDETR(TINY).train(**settings, name="straight")
    straight = Path("runs/detect/straight/weights/last.pt").absolute()
    interrupted(event, epoch, **settings | {"data": os.path.relpath(quick["data"])})
    shutil.move("runs/detect/train", "elsewhere/moved")
    monkeypatch.chdir("elsewhere")
    model = PFDETR("moved/weights/last.pt")
    model.train(resume=True)
    torch.testing.assert_close(weights("moved/weights/last.pt"), weights(straight), rtol=0, atol=0)
    assert losses("moved/weights/last.pt") == losses(straight)
    assert model.model.yaml["loss"]["nwd"] == 0.25
    assert not Path("runs").exists()


def test_resume_takes_that_run_and_its_data_or_fails(quick, scenes):
    interrupted("on_train_epoch_end", 1, **quick | {"epochs": 2})
    for settings, message in [
        ({"resume": "runs/detect/trian"}, "no such checkpoint"),
        ({"resume": True}, "resume needs a run"),
        ({"resume": LAST, "data": scenes}, "not the dataset that this run began on"),
        ({"resume": LAST, "nwd": 0}, "keeps its own nwd"),
    ]:
        with pytest.raises(PFDETRError, match=message):
            PFDETR(TINY).train(**settings)
    PFDETR(TINY).train(**quick | {"epochs": 2}, resume="runs/detect/train")
    with pytest.raises(PFDETRError, match="has finished"):
        PFDETR(LAST).train(resume=True)


def test_a_timed_run_ends_on_the_clock_and_resumes_with_what_is_left(quick):
    interrupted("on_model_save", 0, **quick, time=100)
    content = checkpoint.load(LAST)
    network = content.pop("model")
    checkpoint.save(LAST, network, **content | {"seconds": 100 * 3600})
    model = PFDETR(LAST)
    model.train(resume=True)
    assert (model.trainer.epoch, model.trainer.step_in_epoch) == (1, 0)


def test_the_tiny_graph_learns_the_scenes(scenes):
    metrics = PFDETR(TINY).train(data=scenes, tile=128, epochs=6, optimizer="Muon", val=False, plots=False)
    assert metrics.scores["coco"]["AP50"] > 0.6


def test_a_format_1_checkpoint_scores_as_it_did_when_it_was_written(scenes):
    """Never write this fixture anew: a new format gets a file of its own, and this one must still load."""
    content = checkpoint.load(FORMAT_1)
    assert (content["format"], list(content["model"].names.values())) == (1, ["car", "tank", "pool"])
    scores = PFDETR(FORMAT_1).val(data=scenes, amp=False, plots=False).scores
    assert scores["coco"]["AP"] == pytest.approx(0.8437, abs=0.005)


def test_steps_end_a_run_inside_an_epoch_and_are_not_handed_on(quick):
    settings = {name: value for name, value in quick.items() if name != "epochs"}
    with pytest.raises(PFDETRError, match="neither time= nor epochs="):
        PFDETR(TINY).train(**quick, steps=3)
    model = PFDETR(TINY)
    model.train(**settings, steps=3, save=False)
    assert (checkpoint.load(LAST)["train_budget"]["steps"], len(losses(LAST))) == (3, 2)
    assert cli.main(["train", "cfg=runs/detect/train/args.yaml", "name=again"]) == 0
    torch.testing.assert_close(weights("runs/detect/again/weights/last.pt"), weights(LAST), rtol=0, atol=0)
    model.train(**quick)
    assert model.trainer.ema.updates == 2


def test_a_half_checkpoint_is_half_the_size_and_opens_in_fp32(trained):
    model = PFDETR(trained)
    model.save("half.pt", half=True)
    assert Path("half.pt").stat().st_size < 0.62 * trained.stat().st_size
    torch.testing.assert_close(weights("half.pt"), model.model.state_dict(), rtol=2**-11, atol=1e-7)


@pytest.mark.parametrize("view", [{}, {"tile": 64}])
def test_a_runs_recorded_settings_repeat_it(quick, view):
    PFDETR(TINY).train(**quick, **view, nwd=0.3, seed=5, queries=12)
    assert cli.main(["train", "cfg=runs/detect/train/args.yaml", "name=again"]) == 0
    torch.testing.assert_close(weights("runs/detect/again/weights/last.pt"), weights(LAST), rtol=0, atol=0)
    assert graph.read_graph("runs/detect/train/graph.yaml")["loss"]["nwd"] == 0.3


def test_edits_in_memory_are_trained_from_and_frozen_rows_stay(quick):
    model = PFDETR(TINY)
    torch.nn.init.constant_(model.model.model[0].conv.weight, 0.25)
    model.model.yaml["loss"]["nwd_constant"] = 5.0
    model.train(**quick, freeze=1, queries=17)
    assert (model.model.model[0].conv.weight == 0.25).all()
    assert (model.model.yaml["loss"]["nwd_constant"], model.model.model[-1].num_queries) == (5, 17)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda row: setattr(row, "act", torch.nn.ReLU()), "in its YAML"),
        (lambda row: row.requires_grad_(False), "freeze="),
    ],
)
def test_edits_that_training_would_lose_are_refused(edit, message, quick):
    model = PFDETR(TINY)
    edit(model.model.model[0])
    with pytest.raises(PFDETRError, match=message):
        model.train(**quick)


def test_a_graph_can_be_given_a_checkpoints_weights(trained):
    ours, theirs = PFDETR(TINY, pretrained=trained), PFDETR(trained)
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), rtol=0, atol=0)
    assert ours.names == theirs.names


def test_a_copied_checkpoint_is_not_scored_on_what_it_learnt_from_one_json(quick, trained):
    folder = PFDETR(trained).val(data=quick["data"], split="train", plots=False).save_dir
    shutil.copytree(quick["data"].parent / "images/train", "set/images")
    data = shutil.copy(folder / "ground_truth.json", "set/labels.json")
    PFDETR(TINY).train(**quick | {"data": data})
    models = (PFDETR(shutil.copy(LAST, "copy.pt")), PFDETR(trained))
    assert [model.val(data=data, plots=False).scores["images"] for model in models] == [1, 8]


def test_a_resume_that_changes_how_a_run_learns_is_on_its_record():
    budget = Budget()
    budget.resume({"steps": 3, "seconds": 9.0, "processes": 2, "precision": "torch.float32"}, accumulating=True)
    for seconds in (80, 82, 84):
        budget.count_step(seconds, 1, None)
    names = ("step_seconds", "processes", "precision", "batches")
    assert [budget.record()[name] for name in names] == [2, "changed on resume", "torch.float32", "regrouped on resume"]


def test_reusing_a_run_folder_keeps_its_weights_and_val_keeps_to_the_held_out_images(quick):
    data = write("train_only.yaml", f"train: {quick['data'].parent}/images/train\nnames: [a, b, c]")
    model = PFDETR(TINY)
    model.train(**quick | {"data": data})
    first = LAST.read_bytes()
    model.train(**quick | {"data": data}, exist_ok=True)
    assert Path("runs/detect/train/weights-earlier/last.pt").read_bytes() == first
    scores = model.val(plots=False).scores
    assert (scores["split"], scores["images"]) == ("held-out", 1)


def test_compiling_keeps_denoising(quick, monkeypatch):
    compiled, denoised = [], []
    monkeypatch.setattr(torch, "compile", lambda function, **_: lambda *inputs: compiled.append(1) or function(*inputs))
    model = PFDETR(TINY)
    hook = lambda head, _, out: denoised.append(out[-1] is not None) if head.training else None  # noqa: E731
    model.add_callback("on_train_start", lambda trainer: trainer.model.model[-1].register_forward_hook(hook))
    model.train(**quick, compile=True)
    assert (len(compiled), denoised) == (2, [True, True])


def test_the_schedule_by_hand():
    assert [schedule.decay_factor(p, 0.1, False) for p in (0, 0.5, 0.75, 1)] == pytest.approx([1, 1, 0.55, 0.1])
    assert schedule.decay_factor(0.5, 0, True) == pytest.approx(0.5)
    assert [schedule.warmup_factor(9, 100, progress) for progress in (0.001, 0.05, 0.2)] == pytest.approx([0.1, 0.5, 1])


def test_a_diverged_run_stops_and_keeps_its_checkpoint(quick):
    model = PFDETR(TINY)
    model.add_callback("on_model_save", lambda trainer: trainer.model.model[0].conv.weight.data.fill_(torch.nan))
    with pytest.raises(PFDETRError, match="not finite"):
        model.train(**quick | {"epochs": 2})
    assert all(tensor.isfinite().all() for tensor in checkpoint.load(LAST)["raw_weights"].values())


def test_training_and_val_leave_the_dataset_alone_and_checkpoints_tell_nothing_private(quick, tmp_path):
    data = shutil.copytree(quick["data"].parent, tmp_path / "data")
    image = data / "images/train/train0000.jpg"
    image.write_bytes(image.read_bytes() + b"\0" * 64)
    np.save(image.with_suffix(".npy"), np.arange(3))
    write(data / "scenes.yaml", "train: images/train\nval: images/val\nnames: ['=1+1', '$a^$', '../<b>']")
    before = snapshot(data)
    model = PFDETR(TINY)
    model.train(**quick | {"data": data, "plots": True}, cache=True, save_period=1)
    assert "'=1+1" in model.val(plots=False).to_csv()
    assert snapshot(data) == before
    for file in LAST.parent.iterdir():
        with zipfile.ZipFile(file) as archive:
            pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
        assert not any(secret.encode() in pickled for secret in (str(tmp_path), str(ROOT), "origin"))
        assert torch.serialization.get_unsafe_globals_in_checkpoint(file) == ["pfdetr.restore_network"]


def test_a_bad_label_stops_the_run_before_it_starts(quick, tmp_path):
    data = shutil.copytree(quick["data"].parent, tmp_path / "data")
    write_image(data / "images/val/bad.jpg")
    write(data / "labels/val/bad.txt", "9 0.5 0.5 0.1 0.1")
    with pytest.raises(PFDETRError, match=r"bad\.txt, line 1"):
        PFDETR(TINY).train(**quick | {"data": data})
    assert not Path("runs").exists()


def test_a_full_disk_leaves_the_previous_checkpoint_whole(monkeypatch):
    PFDETR(TINY).save("a.pt")
    before = snapshot(".")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(PFDETRError, match="No space left"):
        PFDETR(TINY).save("a.pt")
    assert snapshot(".") == before


class Foreign:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [({"model": Foreign()}, "names foreign code .*mkdir"), ({"format": 2}, "newer format 2"), ([1], "not a PF-DETR")],
)
def test_a_foreign_or_newer_checkpoint_is_refused(content, message):
    torch.save(content, "a.pt")
    with pytest.raises(PFDETRError, match=message):
        PFDETR("a.pt")
    assert not Path("ran").exists()


def test_a_cut_checkpoint_is_named(trained):
    with pytest.raises(PFDETRError, match=r"cut\.pt: .*cut short"):
        PFDETR(write("cut.pt", trained.read_bytes()[:9999]))


def test_a_run_that_began_from_a_checkpoint_resumes_by_the_same_command(trained, quick):
    interrupted("on_train_batch_start", 0, pretrained=trained, class_gain=3, **quick)
    with pytest.raises(PFDETRError, match="keeps its own pretrained"):
        PFDETR(TINY).train(resume="runs/detect/train", pretrained="other.pt")
    model = PFDETR(TINY)
    model.train(resume="runs/detect/train", pretrained=trained, class_gain=3, **quick)
    gains = [each.model.init_criterion().loss_gain["class"] for each in (model, PFDETR(trained))]
    assert gains == [3, 1]


@pytest.mark.parametrize(("scale", "warned"), [(1, False), (16, True)])
def test_training_warns_of_objects_that_no_tile_can_hold(few_scenes, monkeypatch, scale, warned):
    said = []
    monkeypatch.setattr(training.LOGGER, "warning", said.append)
    given = {"data": str(few_scenes), "tile": 64, "tile_scale": scale, "pretrained": False}
    training.new_run(graph.read_graph(TINY), None, given, PFDETR(TINY).callbacks)
    assert any("larger than a tile of 64" in text for text in said) == warned
