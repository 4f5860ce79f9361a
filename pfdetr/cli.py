"""`pfdetr MODE key=value ...`. Nothing heavy is imported until a command has been understood."""

import ast
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import pfdetr
from pfdetr import options
from pfdetr.errors import PFDETRError, suggestion
from pfdetr.files import BUNDLED_WEIGHTS
from pfdetr.settings import ANY, GROUPS, MODES, SETTINGS, TEXT, TEXTS

_HELP = {"help", "-h", "--help"}
_WORDS = {"true": True, "false": False, "none": None}
_EXAMPLES = """\
  pfdetr predict source=my_drone.jpg
  pfdetr train model=rtdetr-r18-pfdetr.yaml data=VisDrone tile=384
  pfdetr val model=runs/detect/train/weights/best.pt"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. `PFDETR_DEBUG=1` shows the traceback of a user's mistake too."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if not words or _HELP & set(words):
            print(help_text(next((word for word in words if word in MODES), None)))
        elif words in (["version"], ["--version"]):
            print(pfdetr.__version__)
        else:
            run(*parse(words), own_process=arguments is None)
    except (PFDETRError, OSError) as error:
        if os.environ.get("PFDETR_DEBUG"):
            raise
        print(f"pfdetr: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print("\npfdetr: interrupted.", *getattr(interrupt, "__notes__", []), file=sys.stderr)
        return 130
    return 0


def parse(words: list[str]) -> tuple[str, dict[str, Any]]:
    """Return the mode and the settings. A bare switch, such as `resume`, means True."""
    modes: list[str] = []
    settings: dict[str, Any] = {}
    for word in _rejoin(words):
        name, equals, text = word.removeprefix("--").partition("=")
        if not equals and name == "detect":
            continue
        if name == "mode" or (not equals and name in MODES and not modes):
            modes.append(text or name)
        elif equals and not text:
            raise PFDETRError(f"{name}= has no value.")
        elif not equals and not (name in SETTINGS and bool in SETTINGS[name].kinds):
            hint = suggestion(name, SETTINGS if modes else MODES) if name not in SETTINGS else ""
            expected = "key=value; quote a path that has spaces" if modes else f"a command: {', '.join(MODES)}"
            raise PFDETRError(f"'{word}': expected {expected}.{hint}")
        else:
            settings[name] = _value(name, text) if equals else True
    if len(modes) != 1 or modes[0] not in MODES:
        raise PFDETRError(f"Give one command: {', '.join(MODES)}.")
    return modes[0], settings


def run(mode: str, settings: dict[str, Any], own_process: bool = False) -> None:
    layers = settings.pop("layers", None) if mode in SETTINGS["layers"].modes else None
    given = options.check(mode, settings)
    if own_process and mode not in ("score", "inspect"):
        gc.disable()  # PyTorch's import makes a million objects that last, and collections would keep walking them
        import_module("pfdetr.model")
        gc.freeze()
        gc.enable()
    if layers:
        from pfdetr.engine.registry import import_layers

        import_layers(Path(layers).expanduser())
    if mode in ("score", "inspect", "ablate", "figures"):
        getattr(pfdetr, mode)(**given)
    elif mode == "demo":
        from pfdetr.demo import run_demo

        run_demo(**given)
    else:
        method = getattr(pfdetr.PFDETR(given.pop("model", None) or _default_model(given)), mode)
        if mode in ("predict", "track"):
            for _ in method(stream=True, **{"save": True, **given}):
                pass
        else:
            method(**given)


def help_text(mode: str | None) -> str:
    """List the commands with every setting, or one command with its own."""
    lines = [f"pfdetr {mode} key=value ...: {MODES[mode]}" if mode else "pfdetr COMMAND key=value ...\n"]
    if not mode:
        lines += [f"  {name:9}{text}" for name, text in MODES.items()]
        lines += ["", _EXAMPLES, "", "`pfdetr COMMAND --help` lists only that command's settings."]
    for title, group in GROUPS.items():
        shown = [setting for setting in group if mode is None or mode in setting.modes]
        lines += ["", title] * bool(shown)
        for setting in shown:
            default = "" if setting.default is None else setting.default
            lines.append(f"  {f'{setting.name}={default}':26}{setting.help}{' *' * bool(setting.block)}")
    return "\n".join([*lines, "", "* The model's graph or checkpoint may bring another default."])


def _default_model(given: dict[str, Any]) -> Path:
    from pfdetr.engine.training import find_resume

    return find_resume(given["resume"], None) if given.get("resume") else BUNDLED_WEIGHTS


def _rejoin(words: list[str]) -> list[str]:
    """Mend what the shell split at spaces: `imgsz = 640` and `classes=[0, 2]`."""
    joined: list[str] = []
    for word in words:
        last = joined[-1] if joined else ""
        open_list = last.partition("=")[2].startswith(("[", "(")) and not last.endswith(("]", ")"))
        if last and (word.startswith("=") or ("=" not in word and (last.endswith(("=", ",")) or open_list))):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def _value(name: str, text: str) -> Any:
    """Text settings stay as typed, so `name=007` and `source=1e3` mean what they say."""
    setting = SETTINGS.get(name)
    if setting and setting.kinds in (TEXT, TEXTS, ANY):
        return None if text == "None" else text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return text
