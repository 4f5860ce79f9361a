"""Keeping users' text as text wherever we write it."""

import re


def as_file_name(text: str) -> str:
    """Return `text` as one harmless part of a path, on any system."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$', "_", text[:100]) or "_"
