from functools import partial

import pytest
import torch
from torch.nn import functional as F
from ultralytics.nn.modules.transformer import DeformableTransformerDecoderLayer
from ultralytics.nn.modules.utils import multi_scale_deformable_attn_pytorch

from pfdetr.nn import dft, spectral
from pfdetr.nn.deformable import DecoderLayer, sample_rows
from pfdetr.nn.omni_kernel import OmniKernel
from pfdetr.nn.ppa import PPA, PatchAwareAttention
from pfdetr.nn.spd import SPDConv
from tests import literal

SIZES = [(64, 64), (40, 72), (33, 67), (7, 5), (1, 3)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_values_and_gradients(fast, slow, inputs, parameters=()):
    leaves = [*inputs, *parameters]
    a, b = fast(*inputs), slow(*inputs)
    torch.testing.assert_close(a, b, rtol=1e-8, atol=1e-9)
    weights = torch.randn_like(a)
    for ours, theirs in zip(*(torch.autograd.grad(y, leaves, weights) for y in (a, b)), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-7, atol=1e-8)


def gated_omni_kernel():
    layer = OmniKernel(4).double()
    torch.nn.init.normal_(layer.alpha)
    torch.nn.init.normal_(layer.beta)
    return layer


@pytest.mark.parametrize("size", SIZES)
def test_omni_kernel_equals_its_equations(size):
    layer, x = gated_omni_kernel(), torch.randn(2, 4, *size, dtype=torch.double, requires_grad=True)
    assert_same_values_and_gradients(layer, partial(literal.omni_kernel, layer), [x], list(layer.parameters()))


def test_folded_omni_kernel_follows_the_input_size():
    layer = gated_omni_kernel()
    inputs = [torch.randn(1, 4, *size, dtype=torch.double) for size in [(9, 9), (9, 9), (12, 5)]]
    expected = [literal.omni_kernel(layer, x) for x in inputs]
    layer.fold()
    torch.testing.assert_close([layer(x) for x in inputs], expected)


def test_the_spectral_gate_has_a_finite_gradient_at_zero():
    x = torch.zeros(1, 2, 8, 8, requires_grad=True)
    spectral.gate_spectrum(x, x).sum().backward()
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("size", SIZES)
def test_the_exported_forms_equal_conv2d_and_the_fft(size):
    x, gate = torch.randn(2, 2, 3, *size, dtype=torch.double)
    kernel = torch.randn(3, 61, 61, dtype=torch.double)
    torch.testing.assert_close(dft.convolve(x, kernel), F.conv2d(x, kernel[:, None], padding=30, groups=3))
    torch.testing.assert_close(dft.gate_spectrum(gate, x), torch.fft.ifft2(gate * torch.fft.fft2(x)).abs())


@pytest.mark.parametrize("size", [(16, 16), (8, 20), (13, 7), (3, 2)])
def test_ppa_equals_its_equations(size):
    layer, x = PatchAwareAttention(8).double().eval(), torch.randn(2, 8, *size, dtype=torch.double, requires_grad=True)
    assert_same_values_and_gradients(
        layer, partial(literal.patch_aware_attention, layer), [x], list(layer.parameters())
    )


def test_ppa_starts_as_the_identity():
    x = torch.randn(2, 16, 9, 10)
    assert torch.equal(PPA(16, 16)(x), x)


@pytest.mark.parametrize(("size", "halved"), [((8, 6), (4, 3)), ((7, 5), (4, 3))])
def test_spdconv_drops_no_pixel(size, halved):
    x = torch.randn(1, 2, *size, requires_grad=True)
    y = SPDConv(2, 8).eval()(x)
    y.square().sum().backward()
    assert y.shape[2:] == halved
    assert (x.grad != 0).all()


def test_row_sampling_equals_grid_sample_also_off_the_map():
    shapes = [[5, 7], [3, 4], [1, 2]]
    value, weights = torch.randn(2, 49, 3, 4), torch.rand(2, 6, 3, 6)
    inputs = [x.double().requires_grad_() for x in (value, torch.rand(2, 6, 3, 6, 2) * 2 - 0.5, weights)]
    ours, theirs = (
        (lambda v, p, w, f=f: f(v, shapes, p, w)) for f in (sample_rows, multi_scale_deformable_attn_pytorch)
    )
    assert_same_values_and_gradients(ours, theirs, inputs)


@pytest.mark.parametrize("training", [True, False])
def test_the_decoder_layer_equals_stock(training):
    layer = DecoderLayer(16, 2, 32, n_levels=2, n_points=2).double().train(training)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    hidden = (torch.rand(5, 5) > 0.5).fill_diagonal_(False)
    shapes = ((2, 5, 16), (2, 5, 4), (2, 20, 16), (2, 5, 16))
    inputs = [torch.rand(shape, dtype=torch.double, requires_grad=True) for shape in shapes]

    def through(kind):
        return lambda embed, boxes, feats, pos: kind.forward(
            layer, embed, boxes, feats, [[4, 4], [2, 2]], None, hidden, pos
        )

    stock = through(DeformableTransformerDecoderLayer)
    assert_same_values_and_gradients(through(DecoderLayer), stock, inputs, list(layer.parameters()))
