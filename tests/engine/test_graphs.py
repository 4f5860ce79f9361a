import itertools
from pathlib import Path

import pytest
import torch
from torch import nn

import pfdetr
from pfdetr import PFDETR, PFDETRError, graph
from pfdetr.engine.flops import count_gflops
from pfdetr.engine.runners import TorchRunner
from pfdetr.engine.transfer import transfer
from pfdetr.nn.cspok import CSPOKFusion
from pfdetr.nn.ppa import PPA
from pfdetr.nn.spd import SPDConv
from tests.helpers import TINY, ablated_graph, edited_graph, scene, training_batch


@pytest.mark.parametrize(("ccff", "ppa", "nwd"), list(itertools.product([True, False], repeat=3)))
def test_every_ablation_builds_and_learns(ccff, ppa, nwd):
    torch.manual_seed(0)
    network = PFDETR(ablated_graph(TINY, ccff, ppa, nwd)).model
    kinds = {type(layer) for layer in network.modules()}
    assert [SPDConv in kinds, CSPOKFusion in kinds, PPA in kinds] == [ccff, ccff, ppa]
    batch, optimizer, losses = training_batch([2, 1]), torch.optim.Adam(network.parameters(), 2e-3), []
    for _ in range(8):
        losses.append(network(batch)[0])
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    assert losses[-1] < losses[0]
    assert network.criterion.ratio == network.criterion.matcher.ratio == 0.5 * nwd


def test_the_baseline_is_the_papers_model_with_everything_off():
    ablated = graph.read_graph(ablated_graph("rtdetr-r50-pfdetr.yaml", False, False, False))
    assert ablated | {"yaml_file": "rtdetr-r50.yaml"} == graph.read_graph("rtdetr-r50.yaml")


def test_the_sizes_of_the_bundled_models():
    _, parameters, _, gflops = PFDETR("rtdetr-r50.yaml").info()
    assert (parameters, gflops) == (pytest.approx(42.8e6, rel=0.01), pytest.approx(133, abs=6))
    assert PFDETR("rtdetr-r18-pfdetr.yaml").info()[1] == pytest.approx(14e6, rel=0.05)


def test_spectral_work_is_counted():
    class Transform(nn.Module):
        def forward(self, x):
            return torch.fft.fft2(x.to(torch.complex64))

    assert count_gflops(Transform(), 32, 32) * 1e9 == pytest.approx(3 * 5 * 1024 * 10)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SPDConv, [16]", "SPDconv, [16]", r"row 17 \(SPDconv\): there is no such layer. Did you mean 'SPDConv'"),
        ("[2, 1, SPDConv", "[4, 1, SPDConv", r"row 18 \(Concat\): it cannot take its input .*/8.*/16"),
        ("[2, 1, SPDConv", "[22, 1, SPDConv", "row 17 .* not an earlier row"),
        ("[2, 1, SPDConv, [16]]", "[2, SPDConv, [16]]", "row 17: expected"),
        ("PPA, [32,", "PPA, [64,", r"row 4 \(PPA\): PPA keeps its input's width, which is 32"),
        ("CSPOKFusion, [48, 0.5]", "CSPOKFusion, [48, 0.5, 60]", "row 19 .* must be odd"),
        ("Conv, [16, 3, 2]", "Conv, [16, 3, 2, None, 1, 1, nn.ReLU()]", "row 0 .* activation"),
        ("Conv, [16, 3, 2]", "TimmStage, [64, stem, resnet1818]", "row 0 .* timm has no model"),
        ("Conv, [16, 3, 2]", "check_requirements, [x]", "row 0 .* no such layer"),
        ("Conv, [64, 3, 2]", "Conv, [64000000, 3, 2]", "over the limit"),
        ("nc: 10", "nc: 10\nscales: {l: [1, 1, 32]}", "row 5 .* would cap its width"),
        ("nc: 10", "nc: 10\nactivation: open('ran', 'w') and nn.SiLU()", "not code"),
        ("nc: 10", "nc: 10\nactivation: nn.Tanh(1)", "one plain activation"),
        ("[nc, 48, 30,", "[nc, 48, 0,", "row 26 .* positive whole numbers"),
        ("  nwd: 0.5", "  nwd: 5", "nwd=5: expected 0 to 1"),
        ("  nwd: 0.5", "  ndw: 0.5", "unknown key 'ndw'"),
        ("RTDETRDecoder", "Detect", "the last row must be RTDETRDecoder"),
    ],
)
def test_a_mistake_is_reported_with_its_row_and_cause(old, new, message):
    with pytest.raises(PFDETRError, match=rf"edited\.yaml: .*{message}"):
        PFDETR(edited_graph(old, new))
    assert not Path("ran").exists()


def test_a_plain_activation_is_honoured():
    assert isinstance(
        PFDETR(edited_graph("nc: 10", "nc: 10\nactivation: nn.LeakyReLU(0.1)")).model.model[0].act, nn.LeakyReLU
    )


def test_users_can_add_a_layer():
    @pfdetr.register_layer
    class Halve(nn.Conv2d):
        def __init__(self, c1, c2):
            super().__init__(c1, c2, 2, 2)

    assert PFDETR(edited_graph("SPDConv, [16]", "Halve, [24]")).model.model[17].weight.shape == (24, 16, 2, 2)


def test_the_class_prior_and_the_anchors():
    head = PFDETR(TINY).model.model[-1]
    assert head.enc_score_head.bias.sigmoid().tolist() == pytest.approx([0.01] * 10)
    anchors = head._anchor_logits([[80, 160]], torch.zeros(1)).sigmoid() * torch.tensor([1280, 640] * 2)
    assert anchors[0].tolist() == pytest.approx([4, 4, 16, 16], abs=1e-3)  # in the 1% that stock masks


def test_boxes_stay_in_fp32_under_bf16():
    network = PFDETR(TINY).model.eval()
    network.autocast = torch.bfloat16
    boxes = network.detect(torch.rand(1, 3, 64, 1280))[..., :4]
    exact = (boxes[..., 0] * 1280 / 4).flatten()  # untrained boxes sit on cell centres
    assert boxes.dtype == torch.float32
    assert (exact - exact.round()).abs().max() < 1e-3


@pytest.mark.parametrize("name", [TINY, "rtdetr-r18-pfdetr.yaml", "rtdetr-r50-pfdetr.yaml"])
def test_the_inference_form_computes_the_same(name):
    torch.manual_seed(0)
    network = PFDETR(name, pretrained=False).model
    for parameter_name, parameter in network.named_parameters():
        if parameter_name.endswith(("alpha", "widen.weight")):
            nn.init.normal_(parameter, std=0.1)
    images = torch.from_numpy(scene(96, 64)[0])[None].permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        network.encode(images.repeat(2, 1, 1, 1))  # moves BatchNorm's statistics off their start
        expected = network.eval().encode(images)
        torch.testing.assert_close(
            TorchRunner(network, torch.device("cpu"), None).network.encode(images), expected, atol=1e-3, rtol=1e-3
        )


def test_an_inserted_row_loses_no_other_rows_weights():
    source = PFDETR(TINY).model
    edited = graph.read_graph(TINY)
    edited["head"].insert(-1, [-1, 1, "Conv", [48, 3]])
    edited["head"][-1][0] = [19, 22, 26]
    target = type(source)(edited)
    transfer(source, target)
    torch.testing.assert_close(target.model[-1].state_dict(), source.model[-1].state_dict())


def test_class_scores_carry_over_by_name():
    source, target = PFDETR(TINY).model, PFDETR(edited_graph("nc: 10", "nc: 2")).model
    source.names, target.names = source.names | {7: "storage_tank"}, {0: "new", 1: "Storage tank"}
    fresh = target.model[-1].enc_score_head.weight[0].clone()
    transfer(source, target)
    expected = torch.stack([fresh, source.model[-1].enc_score_head.weight[7]])
    assert torch.equal(target.model[-1].enc_score_head.weight, expected)
