"""Normalised Wasserstein distance (Wang et al. 2021, arXiv:2110.13389), and its blend with GIoU."""

import torch
from torch import Tensor
from ultralytics.utils.metrics import bbox_iou


def nwd(a: Tensor, b: Tensor, constant: float) -> Tensor:
    """Return exp(-sqrt(dcx^2 + dcy^2 + (dw^2 + dh^2) / 4) / constant) for (..., 4) boxes of cx, cy, w, h in pixels.

    The gradient at identical boxes is 0.
    """
    difference = (a - b) * a.new_tensor([1, 1, 0.5, 0.5])
    return torch.exp(-torch.linalg.vector_norm(difference, dim=-1) / constant)


def overlap_loss(a: Tensor, b: Tensor, size: tuple[int, int], ratio: float, constant: float) -> Tensor:
    """Return (1 - ratio)(1 - GIoU) + ratio (1 - NWD) for (..., 4) boxes normalised to an input of (width, height)."""
    loss = 1 - bbox_iou(a, b, xywh=True, GIoU=True).squeeze(-1)
    if ratio:
        pixels = a.new_tensor(size * 2)
        loss = (1 - ratio) * loss + ratio * (1 - nwd(a * pixels, b * pixels, constant))
    return loss
