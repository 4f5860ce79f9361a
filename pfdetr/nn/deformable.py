"""The decoder layer of RT-DETR (Zhao et al. 2024), computed faster on the same parameters."""

from typing import Any

import torch
from scipy.sparse import csc_array
from torch import Tensor
from torch.nn import functional as F
from ultralytics.nn.modules.transformer import DeformableTransformerDecoderLayer
from ultralytics.nn.modules.utils import multi_scale_deformable_attn_pytorch

from pfdetr.nn.precision import no_autocast, widen


class DecoderLayer(DeformableTransformerDecoderLayer):
    """Uses fused self-attention, and keeps sampling positions in fp32."""

    def forward(
        self,
        embed: Tensor,
        boxes: Tensor,
        feats: Tensor,
        shapes: list[list[int]],
        padding_mask: None,
        attn_mask: Tensor | None,
        query_pos: Tensor,
    ) -> Tensor:
        embed = self.norm1(embed + self.dropout1(self._attend_to_queries(embed, query_pos, attn_mask)))
        embed = self.norm2(embed + self.dropout2(self._attend_to_image(embed + query_pos, boxes, feats, shapes)))
        return self.forward_ffn(embed)

    def _attend_to_queries(self, embed: Tensor, query_pos: Tensor, hidden: Tensor | None) -> Tensor:
        attention = self.self_attn
        split = 2 * attention.embed_dim
        weight, bias = attention.in_proj_weight, attention.in_proj_bias
        query, key = F.linear(embed + query_pos, weight[:split], bias[:split]).chunk(2, -1)
        value = F.linear(embed, weight[split:], bias[split:])
        heads = (attention.num_heads, attention.head_dim)
        query, key, value = (x.reshape(*x.shape[:2], *heads).transpose(1, 2) for x in (query, key, value))
        dropout = attention.dropout * self.training
        if self.training and query.is_cpu:  # there the fused kernel's backward pass is three times slower
            logits = (query * attention.head_dim**-0.5) @ key.transpose(2, 3)
            if hidden is not None:
                logits = logits.add_(torch.where(hidden, -torch.inf, 0).to(logits.dtype))
            out = F.dropout(logits.softmax(-1), dropout) @ value
        else:
            out = F.scaled_dot_product_attention(query, key, value, None if hidden is None else ~hidden, dropout)
        return attention.out_proj(out.transpose(1, 2).flatten(2))

    def _attend_to_image(self, query: Tensor, boxes: Tensor, feats: Tensor, shapes: list[list[int]]) -> Tensor:
        attention = self.cross_attn
        points = (*query.shape[:2], attention.n_heads, attention.n_levels * attention.n_points)
        value = attention.value_proj(feats).reshape(*feats.shape[:2], attention.n_heads, -1)
        offsets = widen(attention.sampling_offsets(query)).reshape(*points, 2)
        weights = widen(attention.attention_weights(query)).reshape(points).softmax(-1)
        centres, sizes = widen(boxes)[:, :, None, None].chunk(2, -1)
        locations = centres + offsets * (sizes * (0.5 / attention.n_points))
        # `grid_sample` wants channels first, which on a CPU costs more than the sampling.
        with no_autocast(query):
            sampled = (sample_rows if value.is_cpu else multi_scale_deformable_attn_pytorch)(
                widen(value), shapes, locations, weights
            )
        return attention.output_proj(sampled.to(value.dtype))


def sample_rows(value: Tensor, shapes: list[list[int]], locations: Tensor, weights: Tensor) -> Tensor:
    """Sum bilinear samples of several maps, as one weighted look-up of rows. Outside a map the value is zero.

    `value` is (B, tokens, heads, D), `locations` (B, Q, heads, P, 2) in 0..1, and `weights` (B, Q, heads, P), with the
    P points shared evenly among the maps. Returns (B, Q, heads * D).
    """
    batch, tokens, heads, depth = value.shape
    # In an export the sizes are symbolic, and stay so through these steps.
    sizes = torch.stack([torch.as_tensor(side) for shape in shapes for side in shape]).reshape(-1, 2).int()
    cells = sizes[:, 0] * sizes[:, 1]
    level = torch.arange(int(weights.shape[-1])) // (int(weights.shape[-1]) // len(shapes))
    height, width, start = sizes[level, 0], sizes[level, 1], (cells.cumsum(0) - cells)[level].int()
    columns, shares_x = _neighbours(locations[..., 0], width)
    lines, shares_y = _neighbours(locations[..., 1], height)
    first = (torch.arange(batch)[:, None, None, None] * tokens + start) * heads + torch.arange(heads)[:, None]
    lines = [first.int() + line * (width * heads) for line in lines]
    index = torch.cat([line + column * heads for line in lines for column in columns], -1)
    shares = torch.cat([y * x for y in (weights * share for share in shares_y) for x in shares_x], -1)
    table, index, shares = value.reshape(-1, depth), index.flatten(0, 2), shares.flatten(0, 2)
    if torch.jit.is_tracing():  # standard operators, and faster than GridSample in OpenVINO and ONNX Runtime
        rows = shares[:, None] @ F.embedding(index, table)
    else:
        rows = _WeightedRows.apply(table, index, shares)
    return rows.reshape(batch, -1, heads * depth)


class _WeightedRows(torch.autograd.Function):
    """`embedding_bag`, with the table's gradient as one sparse product; PyTorch's own sorts every index first."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(table, index, shares)
        return F.embedding_bag(index, table.detach(), per_sample_weights=shares.detach(), mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        table, index, shares = ctx.saved_tensors
        bags, size = index.shape
        grad = grad.contiguous()
        starts = torch.arange(0, bags * size + 1, size, dtype=index.dtype)
        spread = csc_array((shares.detach().numpy().ravel(), index.numpy().ravel(), starts.numpy()), (len(table), bags))
        bag_of = torch.arange(bags, dtype=index.dtype)[:, None].expand(-1, size).flatten()
        grad_shares = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            grad, table, index.flatten(), starts[:-1], bag_of, 0
        )
        return torch.from_numpy(spread @ grad.numpy()), None, grad_shares.view_as(shares)


def _neighbours(position: Tensor, length: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return the two cells around each position along one axis, and their shares, which are zero off the map."""
    position = position * length - 0.5
    low = position.detach().floor()
    fraction = position - low
    cells = [cell.int().clamp(min=0).minimum(length - 1) for cell in (low, low + 1)]
    return cells, [(1 - fraction) * (cells[0] == low), fraction * (cells[1] == low + 1)]
