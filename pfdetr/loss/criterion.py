"""The training loss: varifocal, L1 and the GIoU-NWD blend, on every output of the decoder."""

from typing import Any

import torch
from torch import Tensor
from ultralytics.models.utils.loss import RTDETRDetectionLoss

from pfdetr.errors import PFDETRError
from pfdetr.loss.matcher import Matcher
from pfdetr.loss.nwd import overlap_loss


class Criterion(RTDETRDetectionLoss):
    """Takes the graph's `loss:` block. With `nwd=0` it equals the stock loss at the same class settings."""

    def __init__(
        self,
        nc: int,
        nwd: float,
        nwd_match: float | None,
        nwd_constant: float,
        class_gain: float,
        vfl_alpha: float,
        vfl_gamma: float,
    ) -> None:
        super().__init__(nc=nc, use_vfl=True, alpha=vfl_alpha, gamma=vfl_gamma)
        self.loss_gain["class"] = class_gain
        self.ratio, self.constant = nwd, nwd_constant
        self.matcher = Matcher(nwd if nwd_match is None else nwd_match, nwd_constant)

    def set_input_size(self, width: int, height: int) -> None:
        """NWD's constant is in pixels, and the boxes that reach the loss are normalised."""
        self.matcher.size = (width, height)

    def forward(self, preds: tuple[Tensor, Tensor], batch: dict[str, Any], **denoising: Any) -> dict[str, Tensor]:
        with torch.autocast(preds[0].device.type, enabled=False):
            terms = super().forward(preds, batch, **denoising)
        if not torch.stack(list(terms.values())).isfinite().all():
            listed = ", ".join(f"{name}={term.item():.3g}" for name, term in terms.items())
            raise PFDETRError(f"The loss is not finite ({listed}). Lower lr0, or set amp=False.")
        return terms

    def _get_loss_bbox(self, boxes: Tensor, true_boxes: Tensor, postfix: str = "") -> dict[str, Tensor]:
        # NWD goes into the GIoU term: the parent drops any other key from all outputs but the last.
        count = max(len(true_boxes), 1)
        overlap = overlap_loss(boxes, true_boxes, self.matcher.size, self.ratio, self.constant)
        return {
            f"loss_bbox{postfix}": self.loss_gain["bbox"] * (boxes - true_boxes).abs().sum() / count,
            f"loss_giou{postfix}": self.loss_gain["giou"] * overlap.sum() / count,
        }
