"""Makes our layers, and the user's, known to Ultralytics' `parse_model`."""

from typing import Any, TypeVar

from torch import nn
from ultralytics.nn import tasks
from ultralytics.nn.modules import Conv, RepC3

from pfdetr.errors import PFDETRError
from pfdetr.nn.backbone import TimmStage
from pfdetr.nn.cspok import CSPOKFusion
from pfdetr.nn.ppa import PPA
from pfdetr.nn.spd import SPDConv

Layer = TypeVar("Layer", bound=type[nn.Module])


class _StandIn(type):
    """A class that builds `layer`, but hashes and compares as the stock class `like`.

    `parse_model` hands the input width and the repeats only to members of two sets that are local to it.
    """

    layer: type[nn.Module]
    like: type[nn.Module]

    def __hash__(cls) -> int:
        return hash(cls.like) if "like" in vars(cls) else id(cls)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.like

    def __call__(cls, *arguments: Any) -> nn.Module:
        return cls.layer(*arguments)


def register_layer(layer: Layer, repeats: bool = False) -> Layer:
    """Let graphs name `layer`. Also a class decorator.

    The row `[from, n, Name, [width, *rest]]` builds `layer(input_width, width, *rest)`, `n` times in series, or with
    `repeats` once, as `layer(input_width, width, n, *rest)`.
    """
    name = layer.__name__
    if not isinstance(getattr(tasks, name, None), _StandIn | None):
        raise PFDETRError(f"Ultralytics already uses the name {name}. Rename the layer.")
    attributes = {"layer": layer, "like": RepC3 if repeats else Conv, "__module__": layer.__module__}
    setattr(tasks, name, _StandIn(name, (nn.Module,), attributes))
    return layer


def known_layers() -> dict[str, type]:
    """Return what a row may name. `parse_model` itself would call any function that its module can see."""
    spaces = {"": vars(tasks), "nn.": vars(nn)}
    return {
        prefix + name: value
        for prefix, space in spaces.items()
        for name, value in space.items()
        if isinstance(value, _StandIn)
        or (isinstance(value, type) and issubclass(value, nn.Module) and _is_plain_layer(value))
    }


def _is_plain_layer(layer: type[nn.Module]) -> bool:
    """Whole models read files, and `TorchVision` downloads."""
    return (
        layer.__module__.startswith(("torch.nn.modules", "ultralytics.nn.modules")) and layer is not tasks.TorchVision
    )


for _layer in (TimmStage, SPDConv, PPA):
    register_layer(_layer)
register_layer(CSPOKFusion, repeats=True)
