"""The layers as their equations are written, on the same parameters: the oracle for tests and benchmarks."""

import torch
from torch.nn import functional as F


def omni_kernel(layer, x):
    y = F.gelu(layer.enter(x))
    a = layer.dcam_frequency(y.mean((2, 3), keepdim=True))
    f = torch.fft.ifft2(a * torch.fft.fft2(y)).abs()
    d = layer.dcam_spatial(f.mean((2, 3), keepdim=True)) * f
    gated = torch.fft.ifft2(layer.fsam_gate(d) * torch.fft.fft2(layer.fsam_value(d))).abs()
    g = layer.alpha[:, None, None] * gated + layer.beta[:, None, None] * d
    return layer.leave(F.relu(x + sum(conv(y) for conv in layer.depthwise) + g))


def patch_branch(layer, s):
    p, (height, width) = layer.size, s.shape[2:]
    s = F.pad(s, (0, -width % p, 0, -height % p), mode="replicate")
    means = s.unfold(2, p, p).unfold(3, p, p).mean(1).flatten(3)
    t = layer.embed(means)
    t = t * t.softmax(-1)
    t = t * F.cosine_similarity(t, layer.prompt, -1)[..., None].clamp(0, 1)
    t = F.interpolate((t @ layer.transform).permute(0, 3, 1, 2), s.shape[2:], mode="bilinear")
    return layer.project(t)[..., :height, :width]


def patch_aware_attention(layer, x):
    s = layer.skip(x)
    x1 = layer.serial[0](x)
    x2 = layer.serial[1](x1)
    x3 = layer.serial[2](x2)
    u = s + x1 + x2 + x3 + patch_branch(layer.patches[0], s) + patch_branch(layer.patches[1], s)
    u = u * layer.eca(u.mean((2, 3)).unsqueeze(1)).sigmoid().view(len(u), -1, 1, 1)
    u = u * layer.spatial(torch.stack([u.mean(1), u.max(1).values], 1)).sigmoid()
    return F.relu(layer.norm(layer.dropout(u)))
