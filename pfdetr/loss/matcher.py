"""Hungarian matching of queries to objects, with NWD in the cost."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional as F

from pfdetr.errors import PFDETRError
from pfdetr.loss.nwd import overlap_loss

CLASS_GAIN, L1_GAIN, OVERLAP_GAIN = 2, 5, 2
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2


class Matcher(nn.Module):
    """RT-DETR's matcher, without padding images to the densest one and without hiding non-finite costs."""

    def __init__(self, ratio: float, constant: float) -> None:
        super().__init__()
        self.ratio, self.constant = ratio, constant
        self.size = (0, 0)  # width and height of the network's input; the criterion sets it for each batch

    @torch.no_grad()
    def forward(
        self, boxes: Tensor, logits: Tensor, true_boxes: Tensor, true_classes: Tensor, counts: list[int]
    ) -> list[tuple[Tensor, Tensor]]:
        """Return each image's (queries, objects). Objects are numbered through the batch; `counts` splits them."""
        image = torch.repeat_interleave(torch.tensor(counts, device=boxes.device))
        own_boxes, own_logits = boxes[image], logits[image, :, true_classes]  # (objects, queries, ...)
        p = own_logits.sigmoid()
        as_object = FOCAL_ALPHA * (1 - p) ** FOCAL_GAMMA * F.softplus(-own_logits)
        as_background = (1 - FOCAL_ALPHA) * p**FOCAL_GAMMA * F.softplus(own_logits)
        cost = (
            CLASS_GAIN * (as_object - as_background)
            + L1_GAIN * (own_boxes - true_boxes[:, None]).abs().sum(-1)
            + OVERLAP_GAIN * overlap_loss(own_boxes, true_boxes[:, None], self.size, self.ratio, self.constant)
        ).cpu()
        if not cost.isfinite().all():
            raise PFDETRError("A matching cost is not finite: the network has diverged. Lower lr0, or set amp=False.")
        matches, first = [], 0
        for block in cost.split(counts):
            objects, queries = linear_sum_assignment(block.numpy())
            matches.append((torch.from_numpy(queries), torch.from_numpy(objects) + first))
            first += len(block)
        return matches
