import math

import pytest
import torch
from ultralytics.models.utils.loss import RTDETRDetectionLoss
from ultralytics.models.utils.ops import HungarianMatcher

from pfdetr import PFDETR, PFDETRError
from pfdetr.loss.criterion import Criterion
from pfdetr.loss.matcher import Matcher
from pfdetr.loss.nwd import nwd, overlap_loss
from tests.helpers import TINY, training_batch


def criterion(ratio, match=None, class_gain=1):
    made = Criterion(3, ratio, match, 12.8, class_gain, 0.75, 2.0)
    made.set_input_size(640, 320)
    return made


def outputs_and_targets(seed=0):
    torch.manual_seed(seed)

    def boxes(*shape):
        return torch.rand(*shape, 4) * torch.tensor([1, 1, 0.1, 0.1]) + 0.005

    targets = {"cls": torch.randint(3, (7,)), "bboxes": boxes(7), "gt_groups": [5, 0, 2]}
    indices = [torch.arange(5), torch.arange(0), torch.arange(2)]
    meta = {"dn_pos_idx": indices, "dn_num_group": 1, "dn_gt_idx": [indices[0], indices[1], indices[2] + 5]}
    denoising = {"dn_bboxes": boxes(2, 3, 10), "dn_scores": torch.randn(2, 3, 10, 3), "dn_meta": meta}
    return (boxes(3, 3, 20), torch.randn(3, 3, 20, 3)), targets, denoising


def test_nwd_by_hand():
    value = nwd(torch.tensor([10.0, 10, 8, 8]), torch.tensor([13.0, 6, 12, 2]), 12.8)
    assert value.item() == pytest.approx(math.exp(-math.sqrt(9 + 16 + (16 + 36) / 4) / 12.8))


@pytest.mark.parametrize("shift", [(4 / 640, 0), (0, 4 / 320)])
def test_a_four_pixel_shift_costs_0_268(shift):
    box = torch.tensor([0.5, 0.5, 0.01, 0.01])
    moved = box + torch.tensor([*shift, 0, 0])
    assert overlap_loss(box, moved, (640, 320), 1, 12.8).item() == pytest.approx(0.268, abs=1e-3)


def test_without_nwd_the_loss_is_the_stock_one():
    preds, targets, denoising = outputs_and_targets()
    stock = RTDETRDetectionLoss(nc=3, use_vfl=True, alpha=0.75, gamma=2.0)
    torch.testing.assert_close(criterion(0)(preds, targets, **denoising), stock(preds, targets, **denoising))


def test_nwd_reaches_every_output_and_no_other_term():
    preds, targets, denoising = outputs_and_targets()
    plain, blended = (criterion(ratio, match=0)(preds, targets, **denoising) for ratio in (0, 0.5))
    changed = {name for name in plain if plain[name] != blended[name]}
    assert changed == {"loss_giou", "loss_giou_aux", "loss_giou_dn", "loss_giou_aux_dn"}


def test_the_class_gain_scales_every_class_term_and_no_other():
    preds, targets, denoising = outputs_and_targets()
    plain, raised = (criterion(0.5, class_gain=gain)(preds, targets, **denoising) for gain in (1, 4))
    torch.testing.assert_close(raised, {name: term * (4 if "class" in name else 1) for name, term in plain.items()})


@pytest.mark.parametrize("seed", range(5))
def test_without_nwd_the_matches_are_the_stock_ones(seed):
    (boxes, logits), targets, _ = outputs_and_targets(seed)
    arguments = (boxes[0], logits[0], targets["bboxes"], targets["cls"], targets["gt_groups"])
    ours, stock = criterion(0).matcher(*arguments), HungarianMatcher({"class": 2, "bbox": 5, "giou": 2})(*arguments)
    for a, b in zip(ours, stock, strict=True):
        assert sorted(torch.stack(a, 1).tolist()) == sorted(torch.stack(b, 1).tolist())


def test_nwd_makes_the_matcher_prefer_a_near_miss_to_a_large_box_around():
    truth = torch.tensor([[100.0, 100, 4, 4]]) / 640
    boxes = torch.tensor([[[100.0, 100, 20, 20], [106, 100, 4, 4]]]) / 640
    chosen = []
    for ratio in (0, 1):
        matcher = Matcher(ratio, 12.8)
        matcher.size = (640, 640)
        chosen += matcher(boxes, torch.zeros(1, 2, 1), truth, torch.tensor([0]), [1])[0][0].tolist()
    assert chosen == [0, 1]


def test_non_finite_costs_and_losses_stop_the_run():
    preds, targets, denoising = outputs_and_targets()
    denoising["dn_scores"][0, 0, 0, 0] = torch.nan
    with pytest.raises(PFDETRError, match="loss_class_aux_dn=nan"):
        criterion(0.5)(preds, targets, **denoising)
    preds[0][-1, 0, 0, 0] = torch.nan
    with pytest.raises(PFDETRError, match="matching cost"):
        criterion(0.5)(preds, targets)


def test_identical_boxes_have_a_zero_gradient():
    box = torch.tensor([5.0, 5, 2, 2], requires_grad=True)
    nwd(box, box.detach(), 12.8).backward()
    assert not box.grad.any()


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@pytest.mark.parametrize("case", ["empty", "one pixel", "identical", "crowded"])
def test_hard_batches_give_every_parameter_a_finite_gradient(case, autocast):
    counts = {"empty": [0, 0], "crowded": [900, 0]}.get(case, [3, 3])
    batch = training_batch(counts, side=1 / 64 if case == "one pixel" else 0.2)
    if case == "identical":
        batch["bboxes"][:] = batch["bboxes"][0].clone()
    network = PFDETR(TINY).model
    network.autocast = autocast
    network(batch)[0].backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []
