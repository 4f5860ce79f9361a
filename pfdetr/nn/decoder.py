"""Ultralytics' RT-DETR decoder, mended for small objects and mixed precision."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn import modules

from pfdetr.nn.deformable import DecoderLayer
from pfdetr.nn.fold import fold_batch_norms
from pfdetr.nn.precision import no_autocast, widen

CLASS_PRIOR = 0.01


class RTDETRDecoder(modules.RTDETRDecoder):
    """Keeps the stock name, by which Ultralytics routes a model. `parse_model` builds the parent; `adopt` mends it."""

    anchor: float  # the side of a query's first box, in cells of its level

    @classmethod
    def adopt(cls, decoder: modules.RTDETRDecoder, anchor: float) -> None:
        decoder.__class__ = cls
        decoder.anchor = anchor
        for layer in decoder.decoder.layers:
            layer.__class__ = DecoderLayer
        # A 4 px box rounded to bf16 has IoU 0.69 with itself, and rounded scores tie.
        for head in (decoder.enc_bbox_head, *decoder.dec_bbox_head):
            head.layers[-1].__class__ = ExactLinear
        decoder.query_pos_head.layers[0].__class__ = ExactLinear
        for head in (decoder.enc_score_head, *decoder.dec_score_head):
            head.__class__ = ExactLinear
            nn.init.constant_(head.bias, math.log(CLASS_PRIOR / (1 - CLASS_PRIOR)))  # stock scales it by nc / 80

    def fold(self) -> None:
        fold_batch_norms(self.input_proj)

    def postprocess(self, boxes: Tensor, scores: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """Return (B, Q, 6) rows of cx, cy, w, h, score, class, best first: one a query, inside the image.

        An export keeps the queries' order instead, and also returns every class's score.
        """
        score, label = scores.max(-1, keepdim=True)
        centre, size = boxes.chunk(2, -1)
        low, high = (centre - size / 2).clamp(0, 1), (centre + size / 2).clamp(0, 1)
        rows = torch.cat([(low + high) / 2, high - low, score, label.to(score.dtype)], -1)
        if self.export:
            return rows, scores
        return rows.gather(1, score.argsort(1, descending=True).expand(-1, -1, 6))

    def _get_decoder_input(
        self, feats: Tensor, shapes: list[list[int]], dn_embed: Tensor | None = None, dn_bbox: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Pick the best tokens as queries. None is masked: stock's masked border would recur at every tile seam."""
        # Detached, not under no_grad: autocast would cache weight casts that carry no gradient.
        ranking = self.enc_score_head(self.enc_output(feats.detach())).detach().amax(-1)
        count: Any = min(self.num_queries, int(ranking.shape[1]))
        if self.dynamic:  # an export whose input size varies
            count = torch._shape_as_tensor(ranking)[1].clamp(max=self.num_queries)
        best = ranking.topk(count, 1).indices
        # Only the chosen tokens need a gradient, so only they are projected with one.
        chosen = widen(self.enc_output(feats.gather(1, best[..., None].expand(-1, -1, feats.shape[2]))))
        logits = self.enc_bbox_head(chosen) + self._anchor_logits(shapes, chosen)[best]
        embed = self.tgt_embed.weight[: best.shape[1]].expand_as(chosen) if self.learnt_init_query else chosen.detach()
        first_boxes = logits.detach()
        if dn_embed is not None and dn_bbox is not None:
            embed, first_boxes = torch.cat([dn_embed, embed], 1), torch.cat([dn_bbox, first_boxes], 1)
        return embed, first_boxes, logits.sigmoid(), self.enc_score_head(chosen)

    def _anchor_logits(self, shapes: list[list[int]], like: Tensor) -> Tensor:
        """Return (tokens, 4) logits of cx, cy, w, h. Sizes are fixed in pixels, not as a share of the image."""
        levels = []
        for height, width in shapes:
            ys, xs = (torch.arange(side, device=like.device).to(like.dtype) for side in (height, width))
            y, x = torch.meshgrid(ys, xs, indexing="ij")
            side = torch.full_like(x, self.anchor)
            sides = [(side / width).clamp(max=0.95), (side / height).clamp(max=0.95)]
            levels.append(torch.stack([(x + 0.5) / width, (y + 0.5) / height, *sides], -1).flatten(0, 1))
        anchors = torch.cat(levels)
        return (anchors / (1 - anchors)).log()


class ExactLinear(nn.Linear):
    """A linear layer that autocast leaves alone."""

    def forward(self, x: Tensor) -> Tensor:
        with no_autocast(x):
            return super().forward(x.to(self.weight.dtype))
