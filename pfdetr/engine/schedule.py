"""The learning rate, step by step. Stock changes it once an epoch, too coarse for short runs and for tiles."""

import math

FLAT_SHARE = 0.5
LONGEST_WARMUP = 0.1


def warmup_factor(step: int, warmup_steps: float, progress: float | None) -> float:
    """Rise linearly over `warmup_steps`; given the run's `progress`, be done by `LONGEST_WARMUP` of it."""
    by_steps = (step + 1) / warmup_steps if warmup_steps else 1
    return min(1, max(by_steps, (progress or 0) / LONGEST_WARMUP))


def decay_factor(progress: float, final: float, cosine: bool) -> float:
    """Fall from 1 to `final` as `progress` goes from 0 to 1."""
    left = (1 + math.cos(math.pi * progress)) / 2 if cosine else min(1, (1 - progress) / (1 - FLAT_SHARE))
    return final + (1 - final) * left
