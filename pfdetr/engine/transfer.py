"""Carrying trained weights over to another graph or another set of classes."""

from difflib import SequenceMatcher

import torch
from ultralytics.utils import LOGGER

from pfdetr.data.samples import class_key
from pfdetr.engine.network import Network
from pfdetr.errors import PFDETRError
from pfdetr.graph import rows


@torch.no_grad()
def transfer(source: Network, target: Network, match_classes: bool = True) -> None:
    """Copy every tensor that fits. Rows are paired by what they are, so an inserted row loses no other's weights."""
    known = {class_key(name): index for index, name in source.names.items()} if match_classes else {}
    shared = [(index, known[class_key(name)]) for index, name in target.names.items() if class_key(name) in known]
    if match_classes and source.nc == target.nc and (source.names == target.names or is_unnamed(source.names)):
        shared = [(index, index) for index in target.names]
    copied = 0
    for old, new in _paired_rows(source, target):
        theirs = source.model[old].state_dict()
        for name, tensor in target.model[new].state_dict().items():
            if name not in theirs:
                continue
            if "score_head" in name or "class_embed" in name:
                if tensor.shape[1:] == theirs[name].shape[1:]:
                    for ours, their in shared:
                        tensor[ours] = theirs[name][their]
                    copied += bool(shared)
            elif tensor.shape == theirs[name].shape:
                tensor.copy_(theirs[name])
                copied += 1
    if not copied:
        raise PFDETRError("None of the checkpoint's weights fit this graph.")
    if not is_unnamed(source.names) or copied < len(target.state_dict()) - 20:
        LOGGER.info(f"Carried over {copied} of {len(target.state_dict())} tensors, and {len(shared)} classes by name.")


def is_unnamed(names: dict[int, str] | list[str]) -> bool:
    """Tell whether classes have only their numbers for names."""
    values = names.values() if isinstance(names, dict) else names
    return all(name == str(index) for index, name in enumerate(values))


def _paired_rows(source: Network, target: Network) -> list[tuple[int, int]]:
    old, new = ([f"{layer}{arguments[:2]}" for _, _, layer, arguments in rows(n.yaml)] for n in (source, target))
    pairs: list[tuple[int, int]] = []
    for kind, old_from, old_to, new_from, new_to in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal" or old_to - old_from == new_to - new_from:
            pairs += zip(range(old_from, old_to), range(new_from, new_to), strict=True)
    return pairs
