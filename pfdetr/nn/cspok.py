"""CSPOK-Fusion (Liu et al. 2026, Eq. 1-4)."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, RepC3

from pfdetr.nn.omni_kernel import OmniKernel


class CSPOKFusion(nn.Module):
    """Omni-Kernel on a quarter of the channels, then RT-DETR's Fusion block: (B, c1, H, W) -> (B, c2, H, W).

    `n` and `e` are `RepC3`'s repeats and width ratio, so a row can swap one name for the other.
    """

    def __init__(self, c1: int, c2: int, n: int = 3, e: float = 1.0, kernel: int = 61) -> None:
        super().__init__()
        self.widths = [c2 // 4, c2 - c2 // 4]
        self.enter = Conv(c1, c2)
        self.omni = OmniKernel(c2 // 4, kernel)
        self.mix = Conv(c2, c2)
        self.fusion = RepC3(c2, c2, n, e)

    def forward(self, x: Tensor) -> Tensor:
        quarter, rest = self.enter(x).split(self.widths, 1)
        # Eq. 4 writes a sum, but the widths differ and the paper's prose says concatenation.
        return self.fusion(self.mix(torch.cat([self.omni(quarter), rest], 1)))
