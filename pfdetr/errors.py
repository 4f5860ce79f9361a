"""The error that stands for a mistake in what the user gave us."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any


class PFDETRError(ValueError):
    """Bad input. The message says what was expected, what came and what to do; the CLI prints it alone."""

    results: Sequence[Any] = ()  # when `predict` could not read some of its inputs: those of the others


def suggestion(word: object, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for a mistyped `word`, or "" when nothing is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(str(word).lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[close[0]]}'?" if close else ""
