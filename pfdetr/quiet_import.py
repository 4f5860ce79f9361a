"""Imports Ultralytics without its side effects. Every package of ours that needs it imports this first.

A plain import looks up two hosts, creates or rewrites the user's settings file and pins OpenMP to one thread.
"""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import platformdirs


def _import_ultralytics() -> None:
    import torch  # noqa: F401  (first, so that its thread pool is sized before Ultralytics asks for one thread)

    home = os.environ.get("YOLO_CONFIG_DIR") or platformdirs.user_config_dir(roaming=True)
    theirs = Path(home).expanduser() / "Ultralytics" / "settings.json"
    scratch = tempfile.mkdtemp(prefix="pfdetr-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    copy = Path(scratch, "Ultralytics", "settings.json")
    copy.parent.mkdir()
    if theirs.is_file():
        shutil.copyfile(theirs, copy)
    with patch.dict(os.environ, YOLO_CONFIG_DIR=scratch, YOLO_OFFLINE="true"), patch("logging.Logger.info"):
        import ultralytics
    ultralytics.settings.file_path = theirs  # a change that the user asks for still reaches their own file


if "ultralytics" not in sys.modules:
    _import_ultralytics()
