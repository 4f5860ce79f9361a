"""SPDConv (Sunkara & Luo 2022): halve the resolution without dropping a pixel."""

from torch import Tensor
from torch.nn import functional as F
from ultralytics.nn.modules import Conv


class SPDConv(Conv):
    """Space-to-depth by 2, then a stride-1 3x3 Conv: (B, c1, H, W) -> (B, c2, ceil(H / 2), ceil(W / 2))."""

    def __init__(self, c1: int, c2: int) -> None:
        super().__init__(4 * c1, c2, 3)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(_space_to_depth(x))

    def forward_fuse(self, x: Tensor) -> Tensor:
        return super().forward_fuse(_space_to_depth(x))


def _space_to_depth(x: Tensor) -> Tensor:
    height, width = x.shape[-2:]
    if height % 2 or width % 2:
        x = F.pad(x, (0, width % 2, 0, height % 2))
    return F.pixel_unshuffle(x, 2)
