import os
import shutil
import sys
from pathlib import Path

import pytest

from pfdetr import cli
from pfdetr.settings import SETTINGS
from tests.helpers import ROOT, TINY, edited_graph, run_python, snapshot, write, write_image

WATCHED = """
import sys
def watch(event, arguments):
    installs = event == "subprocess.Popen" and "pip" in str(arguments[1])
    if installs or event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("FORBIDDEN", event, arguments, file=sys.__stderr__)
        raise RuntimeError(event)
sys.addaudithook(watch)
from pfdetr.cli import main
for command in sys.argv[1:]:
    assert main(command.split()) == 0, command
import torch
print("threads", torch.get_num_threads())
"""


def test_help_lists_our_keys_without_loading_torch():
    done = run_python(
        "-c", "import sys; from pfdetr.cli import main; main(['--help']); assert 'torch' not in sys.modules"
    )
    assert done.returncode == 0
    assert all(f" {name}=" in done.stdout for name in SETTINGS)


def test_words_are_parsed_as_yolo_users_type_them():
    words = "detect train imgsz = 320 classes=[0, 2] device=0,1 name=007 resume amp=false lr0=1e-4 --epochs=3".split()  # noqa: SIM905
    expected = {"imgsz": 320, "classes": [0, 2], "device": (0, 1), "name": "007", "resume": True, "amp": False}
    assert cli.parse(words) == ("train", expected | {"lr0": 1e-4, "epochs": 3})


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train epoch=3", "Did you mean 'epochs'?"),
        ("train epochs=many", "expected a whole number"),
        ("train nwd=2", "expected 0 to 1"),
        ("train box=7.5", "box is not supported"),
        ("train optimizer=auto", "expected one of AdamW"),
        ("train cache=disk", "expected one of"),
        ("train batch=-1", "expected 1 or more"),
        ("train resume=gone.pt", "no such checkpoint"),
        (f"train model={TINY}", "data= is missing"),
        (f"train model={TINY} data=gone", "no such file or folder"),
        (f"train model={TINY} data=x device=7", "device=7 is not available"),
        ("train model=rtdetr-r18-pfdet.yaml", "Did you mean 'rtdetr-r18-pfdetr.yaml'?"),
        ("val rect=True", "rect is not supported"),
        ("val", "data= is missing"),
        ("train data=x pretrained=False", "would replace the bundled weights"),
        ("train data=x imgsz=320", "tiles of 256, which this model uses"),
        ("predict", "source= is missing"),
        ("ablate data=x", "model= is missing"),
        ("export device=0", "device applies to engine exports"),
        ("train cfg=visdrone-stag1.yaml", "Did you mean 'visdrone-stage1.yaml'?"),
        ("predict epochs=3", "epochs has no effect in predict"),
        ("predict model=gone.pt source=x", "no such file"),
        (f"predict model={TINY} source=gone.jpg", "no such file or folder"),
        (f"predict model={TINY} source=x overlap=0.3", "no effect without tiles"),
        (f"predict model={TINY} source=x tile=64 imgsz=640", "imgsz has no effect with tiles"),
        ("score data=x", "results= is missing"),
    ],
)
def test_a_mistake_gives_one_message_and_a_failing_exit(command, message, capsys):
    assert cli.main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path("runs").exists()


def test_a_settings_file_gives_defaults_that_the_command_line_overrides(trained):
    write_image("a.jpg")
    write("mine.yaml", "name: theirs\nsave_txt: true\nconf: 1e-2")
    assert cli.main(["predict", f"model={trained}", "source=a.jpg", "cfg=mine.yaml", "name=ours", "half=False"]) == 0
    assert Path("runs/detect/ours/labels/a.txt").read_text()


@pytest.mark.parametrize("script", ["train", "val", "predict"])
def test_the_root_scripts_are_the_commands(script):
    assert run_python(ROOT / f"{script}.py", "--help").stdout.startswith(f"pfdetr {script} key=value")


def test_no_command_opens_a_socket_installs_or_touches_the_users_settings(few_scenes, tmp_path):
    shutil.copytree(few_scenes.parent, "data")
    write("data/scenes.yaml", "train: images/train\nval: images/val\nnames: [véhicule, b, c]")
    write("home/Ultralytics/settings.json", '{"settings_version": "0.0.1", "sync": true}')
    before = snapshot("home")
    best = "model=runs/detect/train/weights/best"
    commands = [
        f"train model={TINY} data=data imgsz=64 epochs=1",
        f"val {best}.pt",
        f"predict {best}.pt source=data/images/val",
        f"track {best}.pt source=data/images/val",
        "score data=data results=runs/detect/val/predictions.json",
        "inspect data=data",
        f"export {best}.pt format=openvino quantize=8",
        f"predict {best}_int8_openvino_model source=data/images/val",
    ]
    hidden = ("PYTEST", "CI", "GITHUB")  # by these, libraries would know not to report
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    environment |= {"YOLO_CONFIG_DIR": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}
    done = run_python("-c", WATCHED, *commands, env=environment)
    assert (done.returncode, "FORBIDDEN" in done.stderr) == (0, False), done.stderr[-3000:]
    assert snapshot("home") == before
    assert done.stdout.endswith("threads 1\n")


def test_a_layer_of_the_users_own_is_loaded_only_from_the_command_line(few_scenes, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("ultralytics.nn.tasks.Halved", None, raising=False)  # so that the layer goes with its path
    halve = "class Halved(torch.nn.Conv2d):\n    def __init__(self, c1, c2):\n        super().__init__(c1, c2, 2, 2)"
    halve += "\n        self.inner = torch.nn.Conv2d(c2, c2, 1)\n    def forward(self, x):"
    halve += "\n        return self.inner(super().forward(x)) / self.inner.out_channels"
    write("mine/own_layers.py", f"import pfdetr, torch\n@pfdetr.register_layer\n{halve}")
    write("mine/json.py", "")
    write("settings.yaml", "layers: mine/own_layers.py")
    model = edited_graph("1, SPDConv,", "1, Halved,")
    train = ["train", f"model={model}", f"data={few_scenes}", "imgsz=64", "epochs=1", "plots=False"]
    for word, message in [
        ("seed=0", "add layers="),
        ("cfg=settings.yaml", "only the command line"),
        ("layers=mine", "expected a Python file"),
        ("layers=mine/json.py", "already has a module named json"),
    ]:
        assert cli.main([*train, word]) == 1
        assert message in capsys.readouterr().err
    assert cli.main([*train, "layers=mine/own_layers.py"]) == 0
    assert Path("runs/detect/train/weights/best.pt").is_file()
