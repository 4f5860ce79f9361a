"""Inference on x86 CPUs: weights laid out once for oneDNN, which also applies the activation and the residual sum.

Eager PyTorch lays out and casts the weights anew for each call, and makes a pass over memory for each of those steps.
"""

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, RepConv

from pfdetr.nn.spd import SPDConv

_ACTIVATIONS = {nn.Identity: "none", nn.ReLU: "relu", nn.SiLU: "swish"}


def pack(network: nn.Module, dtype: torch.dtype) -> None:
    """Rewrite a fused network in place, for inference only. Layers of other kinds stay as they are."""
    for name, layer in list(network.named_modules()):
        if type(layer) in (Conv, RepConv, SPDConv) and type(layer.act) in _ACTIVATIONS:
            layer.conv, layer.act = PackedConv(layer.conv, dtype, _ACTIVATIONS[type(layer.act)]), nn.Identity()
        elif type(layer) in (BasicBlock, Bottleneck) and PackedBlock.fits(layer):
            network.set_submodule(name, PackedBlock(layer, dtype))
    for name, layer in list(network.named_modules()):
        if type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str):
            network.set_submodule(name, PackedConv(layer, dtype))
        elif type(layer) is nn.Linear:
            layer.to(dtype)


class PackedConv(nn.Module):
    def __init__(self, conv: nn.Conv2d, dtype: torch.dtype, activation: str = "none") -> None:
        super().__init__()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.dtype, self.activation = dtype, activation
        self.weight = conv.weight.detach().to(dtype)
        self.bias = None if conv.bias is None else conv.bias.detach().to(dtype)
        self.laid_out: tuple[torch.Size, Tensor] | None = None  # the best layout depends on the map's size

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.to(self.dtype).contiguous(memory_format=torch.channels_last)
        if self.laid_out is None or self.laid_out[0] != x.shape[1:]:
            self.laid_out = (
                x.shape[1:],
                torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, x.shape),
            )
        operands = (self.laid_out[1], self.bias, *self.geometry)
        convolve = torch.ops.mkldnn._convolution_pointwise
        if residual is None:
            return convolve(x, *operands, self.activation, [], "")
        return convolve.binary(x, residual.to(self.dtype), *operands, "add", 1.0, self.activation, [], "")


class PackedBlock(nn.Module):
    """A plain timm residual block."""

    def __init__(self, block: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        *inner, self.last = (PackedConv(c, dtype, "relu") for c in block.children() if isinstance(c, nn.Conv2d))
        self.inner = nn.Sequential(*inner)
        self.shortcut = getattr(block, "downsample", None) or nn.Identity()

    @staticmethod
    def fits(block: nn.Module) -> bool:
        return all(
            type(part) is nn.ReLU if "act" in name else type(part) in (nn.Conv2d, nn.Identity)
            for name, part in block.named_children()
            if name != "downsample"
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.inner(x), self.shortcut(x))
