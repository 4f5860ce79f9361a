"""Every setting, declared once. The CLI, the Python API, `--help` and `docs/settings.md` all follow from this."""

from dataclasses import dataclass
from math import inf
from typing import Any


@dataclass(frozen=True)
class Setting:
    """`kinds` are the accepted types; `block` names the part of a graph file that can hold the setting."""

    name: str
    kinds: tuple[type, ...]
    default: Any
    modes: tuple[str, ...]
    help: str
    low: float = -inf
    high: float = inf
    choices: tuple[Any, ...] = ()
    block: str = ""


MODES = {
    "train": "train a model, or resume a run",
    "val": "score a model on a dataset",
    "predict": "find objects in images, folders, videos and GeoTIFFs",
    "track": "follow objects through a video",
    "export": "write a model as ONNX, OpenVINO, TorchScript or TensorRT",
    "ablate": "train a graph with its parts switched on in turn, and tabulate the scores",
    "figures": "draw errors, their counts and heat maps, for one checkpoint or several",
    "score": "score any detector's result files",
    "inspect": "describe a dataset, and advise on resolution",
    "demo": "train, validate and predict on generated scenes",
}
ONE_RUN, VAL, PREDICT, TRACK, EXPORT, ABLATE, FIGURES, SCORE, INSPECT, DEMO = ((mode,) for mode in MODES)
TRAIN = ONE_RUN + ABLATE
SHOW = PREDICT + TRACK
RUN = TRAIN + VAL + SHOW
FOLDER = RUN + EXPORT + FIGURES + SCORE + INSPECT + DEMO
DATA = TRAIN + VAL + EXPORT + FIGURES + SCORE + INSPECT
VIEW = RUN + EXPORT + FIGURES
TEXT, FLAG, INT, REAL, INTS = (str,), (bool,), (int,), (float,), (int, list)
TEXTS, ANY = (str, list), (object,)


def _recipe(name: str, kinds: tuple[type, ...], default: Any, text: str, *limits: float, **more: Any) -> Setting:
    return Setting(name, kinds, default, TRAIN, text, *limits, block="recipe", **more)  # type: ignore[arg-type, misc]


def _detections(name: str, kinds: tuple[type, ...], text: str, low: float, high: float) -> Setting:
    return Setting(name, kinds, None, RUN + FIGURES, text, low, high, block="recipe")


def _loss(name: str, default: float | None, text: str, low: float, high: float) -> Setting:
    return Setting(name, REAL, default, TRAIN, text, low, high, block="loss")


GROUPS: dict[str, list[Setting]] = {
    "What to run on": [
        Setting(
            "model",
            TEXT,
            None,
            VIEW,
            "a graph (.yaml), checkpoint (.pt) or export; figures takes several. Outside ablate and figures, the "
            "bundled weights unless given",
        ),
        Setting("data", TEXT, None, DATA, "a dataset folder, YAML or COCO JSON; for export, INT8's calibration set"),
        Setting(
            "split",
            TEXT,
            None,
            VAL + FIGURES + SCORE + INSPECT,
            "train, val, test, challenge or held-out; val unless given",
        ),
        Setting(
            "source", ANY, None, SHOW + FIGURES, "an image, video, GeoTIFF, folder, glob, .txt list, camera or stream"
        ),
        Setting("results", TEXT, None, SCORE, "a COCO results JSON, or a folder of VisDrone result files"),
        Setting("images", TEXT, None, SCORE, "a text file that lists the images to score; all unless given"),
        Setting("classes", INTS, None, RUN + FIGURES + SCORE, "keep only these classes, by index", 0),
        Setting("single_cls", FLAG, False, TRAIN + VAL + FIGURES, "treat all classes as one"),
        Setting("fraction", REAL, 1.0, TRAIN, "train on this share of the training images", 1e-9, 1),
        Setting("layers", TEXT, None, VIEW, "a Python file that registers layers of your own; command line only"),
        Setting("cfg", TEXT, None, FOLDER, "a YAML file of settings; the command line wins over it"),
    ],
    "What the network sees": [
        Setting(
            "imgsz", INTS, 640, VIEW + INSPECT, "the side to which a whole image is resized", 32, 8192, (), "input"
        ),
        Setting("tile", INT, 0, VIEW + INSPECT, "the side of a tile; 0 for whole images", 0, 8192, block="input"),
        Setting("tile_scale", REAL, 1.0, VIEW + INSPECT, "resize by this before tiling", 0.01, 16, block="input"),
        Setting("overlap", REAL, 0.2, VIEW, "the least share of a tile that the next repeats", 0.05, 0.5, (), "input"),
        Setting("bands", INTS, None, VIEW, "the bands shown as red, green and blue, from 1", 1, block="input"),
        Setting("levels", (float, list), None, VIEW, "black,white for pixels that are not 8-bit", block="input"),
        Setting("gsd", REAL, None, PREDICT, "resample a GeoTIFF to this many metres a pixel", 1e-4),
        Setting("queries", INT, None, VIEW + INSPECT, "objects an image or tile; the graph's unless given", 1, 10_000),
    ],
    "Detections": [
        _detections("conf", REAL, "lowest score kept: predict 0.35, track 0.05, figures best F1, else 0.001", 0, 1),
        _detections("iou", REAL, "boxes of a class that overlap more are one: 0.55; 1 in untiled val", 0.05, 1),
        _detections("max_det", INT, "the most detections an image; follows queries and tiles unless given", 1, inf),
        Setting("coco_max_det", INT, 500, VAL + SCORE, "COCO's limit on detections an image and class", 1),
        Setting("tracker", TEXT, "track-small.yaml", TRACK, "our preset, one of Ultralytics', or your own file"),
        Setting("persist", FLAG, False, TRACK, "carry tracks over from the previous call"),
        Setting("vid_stride", INT, 1, SHOW, "read every n-th frame", 1),
        Setting("stream_buffer", FLAG, False, SHOW, "queue a live stream's frames instead of dropping late ones"),
    ],
    "Loss": [
        _loss("nwd", 0.5, "NWD's share of the overlap loss; 0 switches it off", 0, 1),
        _loss("nwd_match", None, "NWD's share of the matcher's overlap cost; follows nwd unless given", 0, 1),
        _loss("nwd_constant", 12.8, "NWD's distance scale, in pixels of the network's input", 1e-3, inf),
        _loss("class_gain", 1.0, "the class loss's weight, beside 5 for L1 and 2 for overlap", 1e-3, 100),
        _loss("vfl_alpha", 0.75, "the varifocal loss's weight on negatives", 0, 1),
        _loss("vfl_gamma", 2.0, "the varifocal loss's focusing power", 1, 10),
    ],
    "Training": [
        Setting(
            "pretrained", (bool, str), True, TRAIN, "True, False for a random start, or a checkpoint to start from"
        ),
        Setting("cls_remap", FLAG, True, TRAIN, "carry over the trained scores of classes whose names match"),
        Setting("resume", (bool, str), False, ONE_RUN, "a run's last.pt or folder; True resumes model="),
        _recipe("epochs", INT, 72, "passes over the data; with tiles, a pass covers each image's area once", 1),
        _recipe("time", REAL, None, "train for this many hours instead", 1e-6),
        _recipe("steps", INT, None, "train for this many optimiser steps instead", 1),
        _recipe("patience", INT, 0, "stop after this many epochs without a better score; 0 never does", 0),
        Setting("batch", INT, None, VIEW, "images or tiles a step; in training 8 unless set", 1, block="recipe"),
        _recipe("nbs", INT, None, "accumulate gradients up to this batch size", 1),
        _recipe(
            "optimizer", TEXT, "AdamW", "the optimiser", choices=("AdamW", "Muon", "Adam", "NAdam", "RAdam", "SGD")
        ),
        _recipe("lr0", REAL, 1e-4, "the learning rate", 0, 1),
        _recipe("backbone_lr", REAL, 0.1, "the pretrained backbone's share of that rate", 0),
        _recipe("lrf", REAL, 0.01, "the share of the rate that is left at the end", 0, 1),
        _recipe("cos_lr", FLAG, False, "decay along a cosine, instead of flat for half the run and then linear"),
        _recipe("warmup_steps", INT, 500, "steps of linear warm-up, a tenth of the run at most", 0),
        _recipe("warmup_epochs", REAL, None, "warm up for this many epochs instead", 0),
        _recipe("momentum", REAL, 0.9, "Adam's first beta, or SGD's momentum", 0, 0.9999),
        _recipe("weight_decay", REAL, 1e-4, "weight decay", 0, 1),
        _recipe("clip", REAL, 0.1, "the limit on the gradient's norm", 1e-9),
        _recipe("freeze", INTS, None, "freeze this many first rows, or these rows", 0),
        Setting("seed", INT, 0, TRAIN + DEMO, "fixes the starting weights, the data order and augmentation", 0, 2**31),
        Setting("deterministic", FLAG, True, TRAIN, "ask PyTorch for repeatable algorithms"),
        Setting("val", FLAG, True, TRAIN, "validate after every epoch, not only the last; off in ablate unless given"),
    ],
    "Augmentation": [
        _recipe("scale", REAL, 0.3, "zoom by up to this share, in or out", 0, 0.9),
        _recipe("translate", REAL, 0.1, "shift a whole image by up to this share; tiles are cut anywhere", 0, 1),
        _recipe("background", REAL, 0.1, "the share of tiles cut at random, not around an object", 0, 1),
        _recipe("balance", REAL, 0.0, "how far tiles favour crowds and rare classes; 1 evens the classes out", 0, 1),
        _recipe("fliplr", REAL, 0.5, "the chance of a left-right flip", 0, 1),
        _recipe("flipud", REAL, 0.0, "the chance of an up-down flip", 0, 1),
        _recipe("degrees", REAL, 0.0, "rotate by up to this", 0, 180),
        _recipe("shear", REAL, 0.0, "shear by up to this many degrees", 0, 45),
        _recipe("perspective", REAL, 0.0, "the strength of a perspective warp", 0, 0.001),
        _recipe("hsv_h", REAL, 0.01, "hue jitter", 0, 1),
        _recipe("hsv_s", REAL, 0.4, "saturation jitter", 0, 1),
        _recipe("hsv_v", REAL, 0.3, "brightness jitter", 0, 1),
        _recipe("bgr", REAL, 0.0, "the chance of swapping red and blue", 0, 1),
        _recipe("mosaic", REAL, 0.0, "the chance of a four-image mosaic", 0, 1),
        _recipe("mixup", REAL, 0.0, "the chance of blending two images", 0, 1),
        _recipe("cutmix", REAL, 0.0, "the chance of pasting part of another image", 0, 1),
        _recipe("close_mosaic", INT, 0, "switch those three off for this many last epochs", 0),
        _recipe("multi_scale", REAL, 0.0, "vary each batch's input size by up to this share", 0, 0.9),
    ],
    "Experiments": [
        Setting("seeds", INTS, 1, ABLATE, "how many seeds, counting from seed; or a list of them", 0, 2**31),
        Setting("variants", TEXT, "cumulative", ABLATE, "which combinations of parts", choices=("cumulative", "all")),
        Setting("graphs", TEXTS, None, ABLATE, "graphs of your own, as more rows; without model=, the only ones"),
        Setting("labels", TEXTS, None, FIGURES, "the models' names; taken from their paths unless given"),
        Setting("worst", INT, None, FIGURES, "draw errors on only this many of the worst images", 0),
        Setting("heat_maps", INT, 4, FIGURES, "draw heat maps for this many images, of source= if it is given", 0),
    ],
    "Hardware": [
        Setting("device", (int, str, list), None, VIEW + DEMO, "cpu, 0, or 0,1 to train on several GPUs"),
        Setting("amp", (bool, str), True, RUN + FIGURES, "reduced precision if fast", 0, 1, (True, False, "bf16")),
        Setting("threads", INT, None, VIEW, "CPU threads; every core that the process may use unless given", 1),
        Setting("workers", INT, 8, TRAIN + VAL, "processes that load training data for a GPU; 0 reads in line", 0),
        Setting("cache", (bool, str), None, TRAIN, "keep images in memory; on a CPU, if they fit", 0, 1, (0, 1, "ram")),
        Setting("compile", FLAG, False, RUN, "run the backbone and encoder through torch.compile"),
    ],
    "Export": [
        Setting("format", TEXT, "onnx", EXPORT, "the format", choices=("onnx", "openvino", "torchscript", "engine")),
        Setting("dynamic", FLAG, False, EXPORT, "let the batch and input size vary"),
        Setting("quantize", INT, 32, EXPORT, "8 for an INT8 OpenVINO model", choices=(8, 32)),
        Setting("opset", INT, 17, EXPORT, "the ONNX operator set", 16, 20),
        Setting("workspace", REAL, None, EXPORT, "TensorRT's workspace, in GiB", 0),
    ],
    "Output": [
        Setting("project", TEXT, None, FOLDER, "the parent of the run folder; runs/detect unless given"),
        Setting("name", TEXT, None, FOLDER, "the run folder's name; the command's unless given"),
        Setting("exist_ok", FLAG, False, FOLDER, "use that folder even if it exists"),
        Setting("verbose", FLAG, True, RUN + SCORE + INSPECT, "print details"),
        Setting("plots", FLAG, True, TRAIN + VAL + INSPECT, "save plots"),
        Setting("save", FLAG, None, TRAIN + SHOW, "save checkpoints every epoch; save pictures, as the CLI does"),
        Setting("save_period", INT, -1, TRAIN, "also keep a checkpoint every this many epochs", -1),
        Setting("save_json", FLAG, None, VAL + SHOW, "save results as JSON: on in val; in predict it follows save"),
        Setting("save_txt", FLAG, False, VAL + SHOW, "save YOLO label files"),
        Setting("save_conf", FLAG, False, VAL + SHOW, "put scores in them"),
        Setting("save_crop", FLAG, False, SHOW, "save a picture of each object"),
        Setting("save_frames", FLAG, False, SHOW, "save each frame of a video as a picture"),
        Setting("show", FLAG, False, SHOW, "show results in a window"),
        Setting("show_labels", FLAG, True, SHOW, "draw class names where there is room"),
        Setting("show_conf", FLAG, True, SHOW, "draw scores where there is room"),
        Setting("show_boxes", FLAG, True, SHOW, "draw boxes"),
        Setting("line_width", INT, None, SHOW, "the boxes' line width; follows the picture's size unless given", 1),
    ],
}
SETTINGS = {setting.name: setting for group in GROUPS.values() for setting in group}

# Ultralytics' other settings, by the reason for which we refuse them.
_REFUSALS = {
    "RT-DETR's loss has other terms; see nwd and class_gain": "box cls dfl cls_pw",
    "every parameter warms up from zero; see warmup_steps": "warmup_bias_lr warmup_momentum",
    "images are resized to imgsz or cut into tiles; see tile": "rect",
    "the model needs no NMS, and one object never comes out under two classes; see iou": "nms agnostic_nms end2end",
    "the network is always channels-last": "channels_last",
    "the run folder follows project and name": "save_dir",
    "PF-DETR only detects": "task overlap_mask mask_ratio dropout retina_masks pose kobj rle angle dlog dgrad dlam "
    "copy_paste copy_paste_mode auto_augment erasing",
    "PF-DETR does not have this feature": "augment augmentations visualize embed profile dnn distill_model dis "
    "optimize simplify",
}
REFUSED = {name: reason for reason, names in _REFUSALS.items() for name in names.split()}


def block_defaults(block: str) -> dict[str, Any]:
    return {name: setting.default for name, setting in SETTINGS.items() if setting.block == block}
