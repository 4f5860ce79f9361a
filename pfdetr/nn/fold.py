"""Folding BatchNorm into convolutions, in the layers that Ultralytics' own `fuse` does not know."""

from torch import nn
from torch.nn.utils import fuse_conv_bn_weights


def fold_batch_norms(root: nn.Module) -> None:
    """Fold each BatchNorm into the convolution declared just before it, which in `root` must be the one it follows."""
    previous = None
    for name, layer in list(root.named_modules()):
        if isinstance(previous, nn.Conv2d) and type(layer) is nn.BatchNorm2d:
            statistics = layer.get_buffer("running_mean"), layer.get_buffer("running_var")
            previous.weight, previous.bias = fuse_conv_bn_weights(
                previous.weight, previous.bias, *statistics, layer.eps, layer.weight, layer.bias
            )
            root.set_submodule(name, nn.Identity())
        previous = layer
