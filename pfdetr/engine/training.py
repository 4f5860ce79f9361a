"""Turns the user's settings into a `Trainer`, for a new run or for one that is resumed."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from ultralytics.utils import DEFAULT_CFG_DICT, LOGGER, RANK

from pfdetr import graph, options
from pfdetr.data.dataset import open_dataset
from pfdetr.data.samples import Split
from pfdetr.engine import checkpoint, hardware, ranks
from pfdetr.engine.network import Network
from pfdetr.engine.trainer import Trainer, read_splits
from pfdetr.engine.transfer import transfer
from pfdetr.engine.validator import match_classes
from pfdetr.errors import PFDETRError
from pfdetr.files import BUNDLED_WEIGHTS, find_model, free_name, make_run_folder
from pfdetr.settings import SETTINGS
from pfdetr.tiling.view import View
from pfdetr.yamlfile import YAML_SUFFIXES, load_yaml, write_yaml

DEFAULT_BATCH = 8
# What may change on resume: none of it changes what is learnt.
_RESUME_MAY_CHANGE = {"device", "workers", "threads", "cache", "compile", "amp", "plots", "verbose", "save_period"}
_RESUME_MAY_CHANGE |= {"val", "patience", "data", "resume", "model", "exist_ok"}
# Stock settings that may be unset here but not in Ultralytics' arguments, so that they too travel in the graph.
_UNSET_OR = ("warmup_epochs", "conf", "iou", "max_det")
_TILES_ONLY = ("background", "balance")
_FEW = 0.02  # of the objects
# Fills a new network's weights; it is called only once the settings and the data have been checked.
Start = Callable[[Network], None]


def check_settings(model_graph: graph.Graph, given: dict[str, Any]) -> SimpleNamespace:
    """Return every setting of a new run, or refuse those that cannot work. No data is read."""
    chosen = options.complete("train", {"batch": DEFAULT_BATCH, "save": True}, model_graph["recipe"], given)
    lengths = given if given.keys() & {"epochs", "time", "steps"} else model_graph["recipe"]
    chosen.time, chosen.steps = lengths.get("time"), lengths.get("steps")
    if chosen.steps and (chosen.time or "epochs" in given):
        raise PFDETRError("steps= sets the length of the run, so it goes with neither time= nor epochs=.")
    if given.get("patience") and not chosen.val:
        raise PFDETRError("patience has no effect with val=False.")
    _check_batches(chosen, _training_view(model_graph, given))
    _check_freeze(chosen.freeze, len(graph.rows(model_graph)))
    hardware.autocast_type(hardware.prepare(chosen.device, chosen.threads), chosen.amp)
    _check_shares(chosen.batch, chosen.device)
    return chosen


def new_run(model_graph: graph.Graph, start: Start, given: dict[str, Any], callbacks: Any) -> Trainer:
    chosen, view = check_settings(model_graph, given), _training_view(model_graph, given)
    chosen.data = str(_located(options.require(chosen, "data")))
    train, val = splits = read_splits(chosen)
    match_classes(train.names, val, chosen.classes, chosen.single_cls)  # now, and not when the run is over

    model_graph = graph.with_queries(model_graph, given["queries"]) if "queries" in given else dict(model_graph)
    ours = {name: value for name, value in given.items() if name not in DEFAULT_CFG_DICT or name in _UNSET_OR}
    if "warmup_steps" in given and "warmup_epochs" not in given:
        chosen.warmup_epochs = ours["warmup_epochs"] = None
    recipe = {name: value for name, value in ours.items() if SETTINGS[name].block == "recipe"}
    model_graph = graph.with_loss(model_graph, given)
    model_graph["recipe"] = model_graph["recipe"] | recipe | {"steps": chosen.steps}
    longest = max(max(sample.size) for sample in train.samples)
    model_graph |= {"nc": len(train.names), "input": view.remembered(), "longest_side": longest}
    torch.manual_seed(chosen.seed)
    network = Network(model_graph, verbose=chosen.verbose)
    network.names = dict(enumerate(train.names))
    if isinstance(chosen.pretrained, str):
        transfer(checkpoint.load(find_model(chosen.pretrained))["model"], network, chosen.cls_remap)
    elif chosen.pretrained:
        start(network)
    network.info(verbose=chosen.verbose)
    for split in splits:
        empty = sum(not len(sample.classes) for sample in split.samples)
        LOGGER.info(f"{split.name}: {len(split.samples)} images, {empty} of them empty; {split.counts().sum()} objects")
    if view.tile:
        _warn_of_small_tiles(train, view)
    else:
        _warn_of_few_queries(train, graph.queries(model_graph))

    folder = ranks.one_folder(lambda: _begin_folder(chosen, network.yaml), chosen.device)
    arguments = {name: value for name, value in vars(chosen).items() if name in DEFAULT_CFG_DICT and value is not None}
    arguments |= {"imgsz": view.input_size[0], "nbs": chosen.nbs or chosen.batch, "cache": chosen.cache}
    arguments |= {"model": network.yaml.get("yaml_file", "graph.yaml"), "warmup_epochs": chosen.warmup_epochs or 0}
    return _trainer(network, arguments, folder, splits, callbacks)


def resumed_run(file: Path, given: dict[str, Any], callbacks: Any) -> Trainer:
    """Carry on the run whose checkpoint is `file`, in the folder that holds it now, on the data that it began with."""
    content = checkpoint.load(file)
    if "raw_weights" not in content:
        raise PFDETRError(
            f"{file}: nothing to resume: its run has finished, or it holds only the best weights. "
            "To train on from it, give it as model= without resume."
        )
    network, arguments = content["model"], dict(content["train_args"])
    folder = file.parent.parent if file.parent.name == "weights" else file.parent
    _refuse_changes(given, network.yaml, arguments | {"name": folder.name}, folder)
    arguments |= {name: value for name, value in given.items() if name in _RESUME_MAY_CHANGE & set(DEFAULT_CFG_DICT)}
    if "device" not in given and not torch.cuda.is_available():
        arguments["device"] = None
    hardware.prepare(arguments["device"], given.get("threads"))
    _check_shares(arguments["batch"], arguments["device"])
    data = given.get("data") or remembered_data(file)
    if not data or (not Path(data).exists() and "data" not in given):
        raise PFDETRError(
            f"{file}: the run's dataset{f' is no longer at {data}' if data else ' is not known'}. Add data=."
        )
    arguments |= {"data": str(_located(data)), "resume": str(file), "model": str(file)}
    splits = read_splits(SimpleNamespace(**arguments))
    if splits[0].fingerprint() != content["data_fingerprint"]:
        raise PFDETRError(f"{data} is not the dataset that this run began on: its images or labels differ.")
    if RANK <= 0 and remembered_data(file) not in (None, arguments["data"]):
        write_yaml(folder / "args.yaml", load_yaml(folder / "args.yaml") | {"data": arguments["data"]})
    arguments["imgsz"] = View.choose(network.yaml["input"], {}).input_size[0]
    return _trainer(network.train(), arguments, folder, splits, callbacks)


def find_resume(resume: bool | str, model: Path | None) -> Path:
    """Return the checkpoint that `resume=` names. We never guess which run was meant."""
    path = Path(resume).expanduser() if isinstance(resume, str) else model
    if path is None or path == BUNDLED_WEIGHTS or path.suffix.lower() in YAML_SUFFIXES:
        raise PFDETRError("resume needs a run: give resume=path/to/last.pt, or the run's folder.")
    if path.is_dir():
        path = path / "last.pt" if (path / "last.pt").is_file() else path / "weights" / "last.pt"
    if not path.is_file():
        raise PFDETRError(f"{path}: no such checkpoint.")
    return path.resolve()


def remembered_data(file: Path) -> str | None:
    """Return the dataset of the run whose folder holds the checkpoint `file`."""
    folder = file.resolve().parent
    return _recorded(folder.parent, "data") if folder.name == "weights" else None


def _recorded(run: Path, name: str) -> str | None:
    record = run / "args.yaml"
    return load_yaml(record, as_text=True).get(name) if record.is_file() else None


def _begin_folder(chosen: SimpleNamespace, model_graph: graph.Graph) -> Path:
    """Make the run's folder, with every setting in force, in a form that `cfg=` takes, and the graph as trained."""
    folder = make_run_folder(chosen.project, chosen.name or "train", chosen.exist_ok)
    if (weights := folder / "weights").exists():  # an earlier run's, under exist_ok
        weights.rename(free_name(folder / "weights-earlier"))
    settings = vars(chosen) | model_graph["input"] | model_graph["loss"] | {"queries": graph.queries(model_graph)}
    idle = ("imgsz", "translate") if settings["tile"] else ("tile_scale", "overlap", *_TILES_ONLY)
    left_out = (*idle, *["epochs"] * bool(chosen.steps), "cfg", "layers", "project", "name", "exist_ok", "resume")
    write_yaml(folder / "args.yaml", {name: value for name, value in settings.items() if name not in left_out})
    write_yaml(folder / "graph.yaml", model_graph)
    return folder


def _trainer(
    network: Network, arguments: dict[str, Any], folder: Path, splits: tuple[Split, Split], callbacks: Any
) -> Trainer:
    trainer = Trainer(overrides=arguments | {"save_dir": str(folder)}, _callbacks=callbacks, splits=splits)
    trainer.model = network.requires_grad_(True)
    return trainer


def _located(data: str) -> Path:
    """Return a path to the dataset that holds from any working folder."""
    return open_dataset(data).path


def _training_view(model_graph: graph.Graph, given: dict[str, Any]) -> View:
    view = View.choose(model_graph["input"], given)
    if len(set(view.input_size)) > 1 or view.input_size[0] < 64:
        raise PFDETRError("Training needs a square input of 64 px or more: give imgsz= or tile= one such number.")
    for idle in ("translate",) if view.tile else _TILES_ONLY:
        if given.get(idle):
            raise PFDETRError(f"{idle} has no effect {'with' if view.tile else 'without'} tiles.")
    return view


def _check_batches(chosen: SimpleNamespace, view: View) -> None:
    if view.input_size[0] * (1 - chosen.multi_scale) < 64:
        raise PFDETRError(f"multi_scale={chosen.multi_scale} would make inputs smaller than 64 px.")
    if chosen.nbs and chosen.nbs % chosen.batch:
        raise PFDETRError(f"nbs={chosen.nbs}: expected a multiple of batch={chosen.batch}.")


def _check_shares(batch: int, device: Any) -> None:
    if batch % (processes := ranks.count(device)):
        raise PFDETRError(f"batch={batch} is shared among {processes} processes, so it must be a multiple of that.")


def _check_freeze(freeze: int | list[int] | None, rows: int) -> None:
    frozen = set(range(freeze) if isinstance(freeze, int) else freeze or [])
    if not frozen < set(range(rows)):
        raise PFDETRError(f"freeze={freeze}: the graph has rows 0 to {rows - 1}, and some must be left to train.")


def _refuse_changes(given: dict[str, Any], model_graph: graph.Graph, arguments: dict[str, Any], folder: Path) -> None:
    began = vars(options.complete("train", arguments, model_graph["input"], model_graph["loss"]))
    began |= {name: value for name, value in model_graph["recipe"].items() if name not in DEFAULT_CFG_DICT}
    start = given.get("pretrained")  # a switch may be repeated, and so may the run's own start; other weights may not
    began["pretrained"] = start if start == _recorded(folder, "pretrained") else bool(start)
    began["queries"] = graph.queries(model_graph)
    for name, value in given.items():
        same_place = name == "project" and Path(value).expanduser().resolve() == folder.parent
        if name not in _RESUME_MAY_CHANGE and value != began[name] and not same_place:
            raise PFDETRError(f"{name}={value}: a resumed run keeps its own {name}. Start a new run to change it.")


def _warn_of_small_tiles(train: Split, view: View) -> None:
    sides = np.concatenate([sample.boxes[~sample.crowd, 2:].max(1) for sample in train.samples])
    if (large := np.mean(sides * view.tile_scale > view.tile)) > _FEW:
        LOGGER.warning(
            f"{large:.0%} of the objects are larger than a tile of {view.tile}, and will only be seen in parts. "
            "See tile_scale=, or tile=0 for whole images."
        )


def _warn_of_few_queries(train: Split, queries: int) -> None:
    crowded = np.mean([np.count_nonzero(~sample.crowd) > queries for sample in train.samples])
    if crowded:
        LOGGER.warning(
            f"{crowded:.1%} of the images hold more objects than the {queries} queries. See queries= and tile=."
        )
