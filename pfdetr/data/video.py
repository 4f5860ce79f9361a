"""Video files, a frame at a time."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from pfdetr.errors import PFDETRError

VIDEO_SUFFIXES = {
    ".asf",
    ".avi",
    ".gif",
    ".m4v",
    ".mkv",
    ".mov",
    ".mp4",
    ".mpeg",
    ".mpg",
    ".mts",
    ".ts",
    ".webm",
    ".wmv",
}
DEFAULT_FPS = 30.0
_COUNT_TOLERANCE = 0.9  # some containers only estimate their number of frames


def read_frames(path: Path, stride: int = 1) -> Iterator[tuple[int, float, np.ndarray]]:
    """Yield every `stride`-th frame's number, counted from 1, the file's frame rate and the BGR pixels."""
    capture = cv2.VideoCapture(str(path.absolute()))
    try:
        fps, stated = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        for number in count(1):
            if not capture.grab():
                break
            if (number - 1) % stride == 0:
                decoded, pixels = capture.retrieve()
                if not decoded:
                    raise PFDETRError(f"{path}: frame {number} is damaged.")
                yield number, fps if 0 < fps < 1000 else DEFAULT_FPS, pixels
        if number == 1:
            raise PFDETRError(f"{path}: not a readable video.")
        if number < _COUNT_TOLERANCE * stated:
            raise PFDETRError(f"{path}: the video is cut short after frame {number - 1} of {stated:.0f}.")
    finally:
        capture.release()


def count_frames(path: Path) -> int:
    capture = cv2.VideoCapture(str(path.absolute()))
    frames = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    capture.release()
    return frames
