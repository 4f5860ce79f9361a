"""The Python API."""

from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pfdetr import graph, options
from pfdetr.data.dataset import hold_out, open_dataset
from pfdetr.data.samples import SINGLE_CLASS
from pfdetr.engine import checkpoint, hardware, training
from pfdetr.engine.network import Network
from pfdetr.engine.offline import LOGGER, default_callbacks
from pfdetr.engine.predictor import Predictor
from pfdetr.engine.results import Metrics, Result
from pfdetr.engine.runners import Runner, TorchRunner
from pfdetr.engine.transfer import transfer
from pfdetr.engine.validator import Validator
from pfdetr.errors import PFDETRError
from pfdetr.files import BUNDLED_WEIGHTS, find_model, make_run_folder
from pfdetr.nn.backbone import load_imagenet
from pfdetr.tiling.view import View
from pfdetr.yamlfile import YAML_SUFFIXES

_NOT_HANDED_ON = ("steps", "conf", "iou", "max_det")  # from a checkpoint's run to the next


class PFDETR:
    """A graph (`.yaml`), a checkpoint (`.pt`) or an export. Methods take the settings of `docs/settings.md`."""

    def __init__(self, model: str | Path = BUNDLED_WEIGHTS, pretrained: bool | str | Path = True) -> None:
        """The default is the bundled model. `pretrained` says where a graph's weights come from, as in `train`."""
        self.path = find_model(model)
        self.callbacks = default_callbacks()
        self.trainer: Any = None
        self.predictor: Predictor | None = None
        self._network: Network | None = None
        self._export: Any = None
        self._learnt: str | None = None  # the training split's fingerprint
        self._imagenet_due = False
        self._untouched = True  # built from a graph, and not yet handed to anyone who could change it
        self._runner: tuple[Any, Runner] | None = None
        self._tracker: Any = None
        self._folders: dict[tuple[Any, ...], Path] = {}
        suffix = self.path.suffix.lower()
        if suffix in YAML_SUFFIXES:
            if isinstance(pretrained, bool):
                self._network, self._imagenet_due = Network(graph.read_graph(model)), pretrained
            else:
                source = checkpoint.load(find_model(pretrained))["model"]
                self._network = Network(graph.read_graph(model) | {"nc": source.nc})
                self._network.names = dict(source.names)
                transfer(source, self.model)
        elif pretrained is not True:
            raise PFDETRError(f"pretrained= fills a graph (.yaml), and {self.path.name} has weights of its own.")
        elif suffix in checkpoint.SUFFIXES:
            self._load(self.path)
        else:
            from pfdetr.export.exported import Export

            self._export = Export(self.path)

    @property
    def model(self) -> Network:
        """The PyTorch network. `train` starts from its weights as they are, and `predict` uses them.

        A graph's ImageNet weights are loaded when it is first asked for, so `train(pretrained=False)` needs none.
        """
        network = self._torch_network()
        if self._imagenet_due:
            load_imagenet(network.stages)
            self._imagenet_due = False
        self._untouched = False
        return network

    @property
    def names(self) -> dict[int, str]:
        return dict(enumerate(self._export.names)) if self._export else self._torch_network().names

    def train(self, **settings: Any) -> Metrics | None:
        """Train, then take on the best weights. Returns their metrics, except after a launch on several GPUs."""
        given = self._check("train", settings)
        if resume := given.get("resume"):
            self.trainer = training.resumed_run(
                training.find_resume(resume, self.trainer.last if self.trainer else self.path), given, self.callbacks
            )
        else:
            given.setdefault("pretrained", self._imagenet_due or not self._untouched)
            given["model"] = str(self.path.absolute() if self.path.exists() else self.path)
            model_graph = self._torch_network().yaml
            if self.path.suffix.lower() not in YAML_SUFFIXES:
                recipe = {name: value for name, value in model_graph["recipe"].items() if name not in _NOT_HANDED_ON}
                model_graph = model_graph | {"recipe": recipe}
            self.trainer = training.new_run(model_graph, self._starter(given), given, self.callbacks)
        self.trainer.train()
        self._load(self.trainer.best if self.trainer.best.exists() else self.trainer.last)
        return self.trainer.validator and self.trainer.validator.metrics

    def val(self, **settings: Any) -> Metrics:
        """Score on a dataset. The result's `scores` holds what `metrics.json` does."""
        validator = self.validator(**settings)
        chosen = validator.options
        validator.save_dir = make_run_folder(chosen.project, chosen.name or "val", chosen.exist_ok)
        validator()
        return validator.metrics

    def validator(self, **settings: Any) -> Validator:
        """Return what `val` runs, with its settings checked and its split read."""
        given = self._check("val", settings)
        trained_on = training.remembered_data(self.path)
        defaults = {"model": str(self.path), "data": trained_on, "single_cls": self.names == {0: SINGLE_CLASS}}
        chosen = options.complete("val", defaults, given)
        view = self.view(given)
        dataset = open_dataset(options.require(chosen, "data"))
        split = dataset.split(chosen.split)
        if split.name == "all" and not chosen.split and len(split.samples) > 1:  # never score on what was learnt
            learnt, held_out = hold_out(split)
            split = held_out if str(dataset.path) == trained_on or learnt.fingerprint() == self._learnt else split
        if chosen.single_cls and chosen.classes is not None and len(self.names) > 1:
            raise PFDETRError("single_cls=True merges all of this model's classes, so it cannot go with classes=.")
        split = split.with_classes(chosen.classes, chosen.single_cls)
        runner = self._runner_for(chosen, view)
        validator = Validator(split, view, chosen, self.callbacks)
        validator.use(runner)
        return validator

    def predict(self, source: Any = None, stream: bool = False, **settings: Any) -> list[Result] | Iterator[Result]:
        """Return a `Results` for each image or frame. With `stream`, yield them, and memory stays flat."""
        return self._predict("predict", source, stream, settings)

    def track(self, source: Any = None, stream: bool = False, **settings: Any) -> list[Result] | Iterator[Result]:
        """As `predict`, with an id on each box. For a loop of your own over frames, pass `persist=True`."""
        return self._predict("track", source, stream, settings)

    __call__ = predict

    def export(self, **settings: Any) -> str:
        """Write the model in another format, check it against PyTorch, and return its path."""
        from pfdetr.export.exporter import export

        given = self._check("export", settings)
        chosen = options.complete("export", {"data": training.remembered_data(self.path)}, given)
        return str(export(self.model, self.path, self.view(given), chosen, given, self.callbacks))

    def save(self, path: str | Path, half: bool = False) -> None:
        """`half` stores the weight matrices in fp16, for half the size. They are fp32 again once loaded."""
        checkpoint.save(Path(path).expanduser(), checkpoint.halved(self.model) if half else self.model)

    def info(self, imgsz: int | None = None) -> tuple[int, int, int, float] | None:
        """Print and return the numbers of layers, parameters and trainable parameters, and GFLOPs."""
        return self._torch_network().info(imgsz=imgsz)

    def add_callback(self, event: str, callback: Callable[[Any], None]) -> None:
        """Call `callback` at one of Ultralytics' events, such as `on_train_epoch_end`."""
        if event not in self.callbacks:
            raise PFDETRError(f"'{event}' is not an event. Events: {', '.join(self.callbacks)}.")
        self.callbacks[event].append(callback)

    def _predict(self, mode: str, source: Any, stream: bool, settings: dict[str, Any]) -> Any:
        given = self._check(mode, settings | ({} if source is None else {"source": source}))
        chosen = options.complete(mode, given)
        options.require(chosen, "source")
        view = self.view(given)
        if mode == "track" and not (chosen.persist and self._tracker and self._tracker.name == chosen.tracker):
            from pfdetr.engine.tracking import Tracker

            self._tracker = Tracker(chosen.tracker)
        tracker = self._tracker if mode == "track" else None
        self.predictor = predictor = Predictor(self._runner_for(chosen, view), view, chosen, self.callbacks, tracker)
        if predictor.writes:
            place = (chosen.project, chosen.name or mode, chosen.exist_ok)
            predictor.save_dir = self._folders[place] = self._folders.get(place) or make_run_folder(*place)
        if stream:
            return iter(predictor)
        if predictor.source.has_video:
            LOGGER.warning("Every frame is kept in the list that this returns. With stream=True, memory stays flat.")
        results: list[Result] = []
        try:
            results.extend(predictor)
        except PFDETRError as error:
            error.results = results
            raise
        return results

    def _check(self, mode: str, settings: dict[str, Any]) -> dict[str, Any]:
        if "model" in settings:
            raise PFDETRError("Name the model when you make it: PFDETR(model).")
        given = options.check(mode, settings)
        in_file = given.pop("model", None)  # of `cfg=`; a model that the user has named wins over it
        if self.path == BUNDLED_WEIGHTS and not given.get("resume"):
            if in_file and find_model(in_file) != self.path:
                raise PFDETRError(f"cfg= is for {in_file}, not for the bundled model. Use PFDETR('{in_file}').")
            if given.get("pretrained", True) is not True:
                raise PFDETRError("pretrained= would replace the bundled weights. Name the graph to fill as the model.")
        return given

    def _load(self, path: Path) -> None:
        content = checkpoint.load(path)
        self.path, self._network, self._learnt = path, content["model"], content.get("train_budget", {}).get("data")
        self._imagenet_due = self._untouched = False

    def _torch_network(self) -> Network:
        if self._network is None:
            raise PFDETRError(f"{self.path} is an export, which can only predict, val and track. Use the .pt file.")
        return self._network

    def _starter(self, given: dict[str, Any]) -> training.Start:
        """Return what fills a new run's network. A graph that nobody has touched is drawn anew from the run's seed."""
        if self._untouched:
            return lambda network: load_imagenet(network.stages)
        self.model.check_matches_graph()
        if not all(parameter.requires_grad for parameter in self.model.parameters()):
            raise PFDETRError("Some parameters were frozen in memory, which training would undo. Use freeze=.")
        return lambda network: transfer(self.model, network, given.get("cls_remap", True))

    def view(self, given: dict[str, Any]) -> View:
        """Return how images reach the network, under these checked settings."""
        about = self._export.about if self._export else self._torch_network().yaml
        view = View.choose(about["input"], given)
        return view if "tile" in given else view.guarding(about["longest_side"])

    def _runner_for(self, chosen: SimpleNamespace, view: View) -> Runner:
        """Keep the runner between calls, for as long as the settings and the weights stay as they are."""
        device = hardware.prepare(chosen.device, chosen.threads)
        device = self._export.device(device, chosen.device) if self._export else device
        autocast = hardware.autocast_type(device, chosen.amp)
        if self._export:
            key: Any = (device, autocast, chosen.threads, view.input_size, chosen.queries, chosen.compile)
        else:
            key = (device, autocast, chosen.queries, chosen.compile, self.model.version())
        if self._runner is None or self._runner[0] != key:
            if self._export:
                self._runner = key, self._export.runner(device, autocast, view, chosen)
            else:
                if self.path.suffix.lower() in YAML_SUFFIXES:
                    LOGGER.warning(f"{self.path} is a graph, so the model is untrained. Give a checkpoint as model=.")
                self._runner = key, TorchRunner(self.model, device, autocast, chosen.queries, chosen.compile)
        return self._runner[1]
