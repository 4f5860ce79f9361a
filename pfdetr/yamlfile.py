"""The one YAML loader and writer: bounded, strict about repeated keys, and unable to run code."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from pfdetr.errors import PFDETRError, suggestion
from pfdetr.files import read_text, write_file

YAML_SUFFIXES = (".yaml", ".yml")
MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """Reads numbers as YAML 1.2 does: `1e-4` is a float and `010` is ten."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]*\d\.?[eE][-+]?\d+$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))


class _Dumper(yaml.SafeDumper):
    """Writes a graph's row on one line."""

    def represent_list(self, items: Any) -> yaml.SequenceNode:
        inline = not items or not all(isinstance(item, list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=inline)


_Dumper.add_representer(list, _Dumper.represent_list)


def load_yaml(path: Path, as_text: bool = False) -> dict[Any, Any]:
    """Read a mapping. With `as_text` every value stays as typed, so `no` and `010` remain strings."""
    text = read_text(path, MAX_BYTES)
    try:
        _check_size(text)
        _check_keys(yaml.compose(text, yaml.BaseLoader))
        value = yaml.load(text, yaml.BaseLoader if as_text else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise PFDETRError(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise PFDETRError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(value, dict):
        raise PFDETRError(f"{path}: expected `key: value` lines at the top level.")
    return value


def write_yaml(path: Path, mapping: dict[Any, Any]) -> None:
    write_file(path, yaml.dump(mapping, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=120))


def refuse_unknown(mapping: dict[Any, Any], known: Iterable[str], where: str) -> None:
    known = list(known)
    for key in mapping:
        if key not in known:
            raise PFDETRError(f"{where}: unknown key '{key}'.{suggestion(key, known)} Keys: {', '.join(known)}.")


def _refuse(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _check_size(text: str) -> None:
    """Bound nesting and the number of values, aliases expanded, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in open_collections):
                raise _refuse("an alias refers to a value that holds it", event.start_mark)
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = total - start
        else:
            total += 1
        if len(open_collections) > MAX_DEPTH:
            raise _refuse(f"nested deeper than the limit of {MAX_DEPTH} levels", event.start_mark)
        if total > MAX_VALUES:
            raise _refuse(f"more than the limit of {MAX_VALUES:,} values", event.start_mark)


def _check_keys(node: yaml.Node | None, depth: int = 0) -> None:
    if node is not None and depth > MAX_DEPTH:
        raise _refuse(f"aliases nest deeper than the limit of {MAX_DEPTH} levels", node.start_mark)
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _check_keys(item, depth + 1)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                raise _refuse(f"the key '{key.value}' is repeated", key.start_mark)
            seen.add(str(key.value))
            _check_keys(value, depth + 1)
