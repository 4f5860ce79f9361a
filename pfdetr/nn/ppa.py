"""Parallelized patch-aware attention (HCF-Net, Xu et al. 2024, arXiv:2403.10778)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import Conv


class PPA(nn.Module):
    """PPA at `ratio` of the width, inside a residual that starts at zero: (B, C, H, W) -> (B, C, H, W).

    HCF-Net runs it at full width with no identity path, which would cost more than the backbone and wreck its
    pretrained features.
    """

    def __init__(self, c1: int, c2: int, ratio: float = 0.25) -> None:
        super().__init__()
        if c1 != c2:
            raise ValueError(f"PPA keeps its input's width, which is {c1}, but the row says {c2}")
        if not 0 < ratio <= 1:
            raise ValueError(f"PPA's width ratio must be above 0 and at most 1, not {ratio}")
        width = max(4, round(c1 * ratio))
        self.narrow = Conv(c1, width, act=nn.ReLU())
        self.attention = PatchAwareAttention(width)
        self.widen = nn.Conv2d(width, c2, 1, bias=False)
        nn.init.zeros_(self.widen.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.widen(self.attention(self.narrow(x)))


class PatchAwareAttention(nn.Module):
    """HCF-Net's block: serial convolutions and two patch branches, then channel and spatial gates."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.skip = Conv(channels, channels, act=False)
        self.serial = nn.ModuleList(Conv(channels, channels, 3, act=nn.ReLU()) for _ in range(3))
        self.patches = nn.ModuleList(PatchBranch(channels, size) for size in (2, 4))
        taps = int((math.log2(channels) + 1) / 2) | 1
        self.eca = nn.Conv1d(1, 1, taps, padding=taps // 2, bias=False)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)
        self.dropout = nn.Dropout2d(0.1)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        u = self.skip(x)
        means = u.mean(1, keepdim=True)
        for branch in self.patches:
            u = u + branch(means)
        for conv in self.serial:
            x = conv(x)
            u = u + x
        u = u * self.eca(u.mean((2, 3))[:, None]).sigmoid()[:, 0, :, None, None]
        u = u * self.spatial(torch.cat([u.mean(1, keepdim=True), u.amax(1, keepdim=True)], 1)).sigmoid()
        return F.relu(self.norm(self.dropout(u)))


class PatchBranch(nn.Module):
    """One token from each patch's channel means, weighted by its likeness to a prompt: (B, 1, H, W) -> (B, C, H, W).

    HCF-Net's code averages groups of channels instead; this follows its text.
    """

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.embed = nn.Sequential(
            nn.Linear(size * size, channels // 2), nn.LayerNorm(channels // 2), nn.Linear(channels // 2, channels)
        )
        self.prompt = nn.Parameter(torch.randn(channels))
        self.transform = nn.Parameter(torch.eye(channels))
        self.project = nn.Conv2d(channels, channels, 1)

    def forward(self, means: Tensor) -> Tensor:
        height, width = means.shape[-2:]
        ragged = height % self.size or width % self.size
        if ragged:
            means = F.pad(means, (0, -width % self.size, 0, -height % self.size), mode="replicate")
        tokens = self.embed(F.pixel_unshuffle(means, self.size).permute(0, 2, 3, 1))
        tokens = tokens * tokens.softmax(-1)
        likeness = F.normalize(tokens, dim=-1, eps=1e-6) @ F.normalize(self.prompt, dim=0)[:, None]
        tokens = (tokens * likeness.clamp(0, 1)) @ self.transform
        # A 1x1 convolution commutes with bilinear upsampling, and is cheaper before it.
        out = F.interpolate(self.project(tokens.permute(0, 3, 1, 2)), scale_factor=self.size, mode="bilinear")
        return out[..., :height, :width] if ragged else out
