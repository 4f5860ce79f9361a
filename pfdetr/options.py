"""Checks what the user asked for against `settings`, for the CLI and the Python API alike."""

import math
import os
from dataclasses import replace
from numbers import Integral, Real
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from pfdetr.errors import PFDETRError, suggestion
from pfdetr.files import find_yaml
from pfdetr.settings import REFUSED, SETTINGS, TEXTS, Setting
from pfdetr.yamlfile import load_yaml

_KIND_NAMES = {bool: "True or False", int: "a whole number", float: "a number", str: "text", list: "a list of them"}
# Stock settings at values that ask for what we do anyway.
_ALREADY_SO = {"task": "detect", "channels_last": True, "agnostic_nms": True, "end2end": True}


def check(mode: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that the user gave, those of `cfg=` included, each in its declared type."""
    if given.get("cfg"):
        given = {**load_yaml(find_yaml(given["cfg"], "cfg")), **given}
    if given.get("layers") and mode in SETTINGS["layers"].modes:  # the CLI has taken its own
        raise PFDETRError("layers= runs code, so only the command line takes it. In Python, import that file.")
    checked = {}
    for name, value in _in_our_words(mode, given).items():
        setting = SETTINGS.get(name)
        if setting and mode in setting.modes:
            if (mode, name) == ("figures", "model"):
                setting = replace(setting, kinds=TEXTS)
            if value is not None and name != "cfg":
                checked[name] = coerce(setting, value)
        elif not _asks_nothing(name, value, mode):
            raise PFDETRError(_refusal(name, mode))
    if checked.get("save_conf") and not checked.get("save_txt"):
        raise PFDETRError("save_conf has no effect without save_txt=True.")
    return checked


def complete(mode: str, *layers: dict[str, Any]) -> SimpleNamespace:
    """Return every setting of `mode`: the declared defaults, overridden by each of `layers` in turn."""
    values = {name: setting.default for name, setting in SETTINGS.items() if mode in setting.modes}
    for layer in layers:
        values.update({name: value for name, value in layer.items() if name in values})
    return SimpleNamespace(**values)


def require(options: SimpleNamespace, name: str) -> Any:
    if getattr(options, name) is None:
        raise PFDETRError(f"{name}= is missing: give {SETTINGS[name].help}.")
    return getattr(options, name)


def paths(value: str | list[str] | None) -> list[str]:
    """Return the items of a list, or of text such as `a.pt,b.pt`. A file whose own name has a comma stays whole."""
    if not isinstance(value, str):
        return value or []
    if os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111  (these do not raise on a long list)
        return [value]
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    if not (items := [item.strip(" '\"") for item in inner.split(",") if item.strip()]):
        raise PFDETRError(f"'{value}' names nothing.")
    return items


def coerce(setting: Setting, value: Any) -> Any:
    """Return `value` in one of the setting's types, or say what was expected."""
    if object in setting.kinds:
        return value
    converted = _convert(setting.kinds, value)
    if converted is None:
        expected = " or ".join(_KIND_NAMES[kind] for kind in setting.kinds)
        raise PFDETRError(f"{setting.name}={value!r}: expected {expected}.")
    if setting.choices:
        for choice in setting.choices:
            if choice == converted or str(choice).lower() == str(converted).lower():
                return choice
        raise PFDETRError(f"{setting.name}={value}: expected one of {', '.join(map(str, setting.choices))}.")
    for item in converted if isinstance(converted, list) else [converted]:
        if not isinstance(item, str) and not setting.low <= item <= setting.high:
            span = f"{setting.low:g} or more" if math.isinf(setting.high) else f"{setting.low:g} to {setting.high:g}"
            raise PFDETRError(f"{setting.name}={value}: expected {span}.")
    return converted


def _in_our_words(mode: str, given: dict[str, Any]) -> dict[str, Any]:
    """Ultralytics has several ways to ask for a precision. Ours are `quantize` for an export, and else `amp`."""
    given = dict(given)
    if given.get("half") is False and mode in ("val", "predict", "track"):
        given.setdefault("amp", False)
    for name, bits in (("half", 16), ("int8", 8)):
        if given.pop(name, None):
            given["quantize"] = bits
    if mode != "export" and given.get("quantize") in (16, 32):
        given["amp"] = given.pop("quantize") == 16
    if given.get("amp") in ("fp16", "fp32"):
        given["amp"] = given["amp"] == "fp16"
    return given


def _convert(kinds: tuple[type, ...], value: Any) -> Any:
    if isinstance(value, bool):
        return value if bool in kinds else 0 if int in kinds and not value else None
    if isinstance(value, str | PurePath):
        return str(value) if str in kinds else None
    if isinstance(value, list | tuple | range):
        kind = float if float in kinds else int if int in kinds else str
        items = [_convert((kind,), item) for item in value]
        return items if list in kinds and items and None not in items else None
    if isinstance(value, Real) and math.isfinite(value):
        if float in kinds:
            return float(value)
        if int in kinds and (isinstance(value, Integral) or float(value).is_integer()):
            return int(float(value))
        if bool in kinds:
            return bool(value) if value in (0, 1) else None
        return str(value) if kinds == (str,) else None
    return str(value) if type(value).__name__ == "device" and str in kinds else None  # torch.device


def _asks_nothing(name: str, value: Any, mode: str) -> bool:
    """Tell whether a setting that `mode` lacks is switched off, or set to what happens anyway."""
    if name == "mode":
        return bool(value == mode)
    if name in _ALREADY_SO:
        return value is None or value == _ALREADY_SO[name]
    is_switch = name in SETTINGS or name not in ("box", "cls", "dfl")
    return (name in SETTINGS or name in REFUSED) and (value is None or (is_switch and value in (False, 0)))


def _refusal(name: str, mode: str) -> str:
    if name in SETTINGS:
        return f"{name} has no effect in {mode}. It applies to {', '.join(SETTINGS[name].modes)}."
    if name in REFUSED:
        return f"{name} is not supported: {REFUSED[name]}."
    known = [setting.name for setting in SETTINGS.values() if mode in setting.modes]
    return f"'{name}' is not a setting.{suggestion(name, known)} `pfdetr {mode} --help` lists them."
