"""Omni-Kernel (Cui, Ren & Knoll 2024), as PF-DETR's Eq. 1-3 use it. `docs/model.md` gives the equations."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pfdetr.nn import dft, spectral


class OmniKernel(nn.Module):
    """A local, a large and a global branch over one map: (B, C, H, W) -> (B, C, H, W)."""

    kernel: Tensor
    bias: Tensor

    def __init__(self, channels: int, kernel: int = 61) -> None:
        super().__init__()
        if kernel < 1 or kernel % 2 == 0:
            raise ValueError(f"the large kernel's size must be odd and positive, not {kernel}")
        self.radius = kernel // 2

        def pointwise() -> nn.Conv2d:
            return nn.Conv2d(channels, channels, 1)

        self.enter, self.leave = pointwise(), pointwise()
        # These hold the parameters of the four depthwise convolutions; only their merged kernel is ever applied.
        self.depthwise = nn.ModuleList(
            nn.Conv2d(channels, channels, shape, padding="same", groups=channels)
            for shape in ((1, 1), (1, kernel), (kernel, 1), (kernel, kernel))
        )
        self.dcam_frequency, self.dcam_spatial = pointwise(), pointwise()
        self.fsam_gate, self.fsam_value = pointwise(), pointwise()
        self.alpha = nn.Parameter(torch.zeros(channels))
        self.beta = nn.Parameter(torch.ones(channels))
        self.register_buffer("kernel", None)
        self.register_buffer("bias", None)
        self.spectra: dict[tuple[object, ...], Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        y = F.gelu(self.enter(x))
        # DCAM's frequency gate is one real number a channel, so it commutes with the FFT, which then cancels.
        f = (self.dcam_frequency(y.mean((2, 3), keepdim=True)) * y).abs()
        d = self.dcam_spatial(f.mean((2, 3), keepdim=True)) * f
        gated = (dft if torch.jit.is_tracing() else spectral).gate_spectrum(self.fsam_gate(d), self.fsam_value(d))
        wide = torch.addcmul(self._large(y), self.alpha[:, None, None], gated).to(y.dtype)
        return self.leave(F.relu(x + self.beta[:, None, None].to(d.dtype) * d + wide))

    def merged_kernel(self) -> tuple[Tensor, Tensor]:
        """Return the one kernel (C, K, K) and bias (C,) that the four depthwise convolutions add up to."""
        kernels: list[Tensor] = []
        biases: list[Tensor] = []
        for conv in self.depthwise:
            weight = conv.get_parameter("weight")[:, 0]
            pad_y, pad_x = (self.radius - side // 2 for side in weight.shape[1:])
            kernels.append(F.pad(weight, (pad_x, pad_x, pad_y, pad_y)))
            biases.append(conv.get_parameter("bias"))
        return torch.stack(kernels).sum(0), torch.stack(biases).sum(0)

    def fold(self) -> None:
        """Merge the kernels for good, for inference. Their spectrum is then kept from call to call."""
        if self.depthwise:
            self.kernel, self.bias = (part.detach() for part in self.merged_kernel())
            self.depthwise = nn.ModuleList()

    def _large(self, y: Tensor) -> Tensor:
        kernel, bias = self.merged_kernel() if self.depthwise else (self.kernel, self.bias)
        if torch.jit.is_tracing():
            return dft.convolve(y, kernel) + bias[:, None, None]
        key = (*y.shape[-2:], y.device)
        spectrum = self.spectra[key] if key in self.spectra else spectral.kernel_spectrum(kernel, *y.shape[-2:])
        if not self.depthwise:
            self.spectra = {key: spectrum}
        return spectral.convolve(y, spectrum, self.radius) + bias[:, None, None]
