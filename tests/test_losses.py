import itertools
import math

import numpy as np
import pytest
import torch

from pipeline_lib.methods.curriculum import info_nce
from pipeline_lib.methods.grounding.dense import framewise_bce
from pipeline_lib.methods.grounding.regression import span_losses
from pipeline_lib.methods.prism import leak_penalty
from pipeline_lib.methods.recognition import context_posteriors, symmetric_info_nce

T = torch.tensor


def test_distillation_by_hand():
    targets = T([[[3.0, 4.0], [0.0, 2.0], [4.0, 3.0]]])  # cosines 0.6, 0 and 0.8
    loss = info_nce(T([[5.0, 0.0]]), targets, T([[True, True, True]]), 0.1)
    assert loss.item() == pytest.approx(-math.log(math.exp(6) / (math.exp(6) + 1 + math.exp(8))))
    without = info_nce(T([[5.0, 0.0]]), targets, T([[True, True, False]]), 0.1)
    assert without.item() == pytest.approx(math.log(1 + math.exp(-6)), rel=1e-4)


def test_seconds_without_a_positive_add_no_loss_and_no_gradient():
    torch.manual_seed(0)
    anchors, targets = torch.randn(3, 4, requires_grad=True), torch.randn(3, 3, 4)
    present = T([[True, True, True], [False, True, True], [False, False, False]])
    loss = info_nce(anchors, targets, present, 0.1)
    loss.backward()
    assert loss.item() == pytest.approx(info_nce(anchors[:1], targets[:1], present[:1], 0.1).item())
    assert anchors.grad[0].abs().sum() > 0 == anchors.grad[1:].abs().sum()
    assert info_nce(anchors[2:], targets[2:], present[2:], 0.1).item() == 0


def test_span_losses_by_hand():
    # 0.3 to 0.7 against 0.5 to 0.7; two spans that do not meet; and padding.
    predicted, true = T([[0.5, 0.4], [0.1, 0.2], [9.0, 9.0]]), T([[0.6, 0.2], [0.8, 0.2], [0.0, 0.0]])
    terms = {name: term.item() for name, term in span_losses(predicted, true, T([True, True, False])).items()}
    assert terms == pytest.approx({"centre": 0.4, "duration": 0.1, "iou": 0.75})


def test_second_losses_by_hand():
    logits, inside = T([[[0.0, math.log(3)], [0.0, 50.0]]]), T([[[0.0, 1.0], [0.0, 0.0]]])
    valid = T([[[True, True], [True, False]]])
    terms = framewise_bce(logits, T([[[0.2, 0.5]]]).log(), inside, valid)
    assert terms["alone"].item() == pytest.approx(-math.log(0.5 * 0.75 * 0.5) / 3)
    assert terms["arranged"].item() == pytest.approx(-math.log(0.8 * 0.5) / 2)


def test_the_pair_loss_equals_a_loop():
    torch.manual_seed(1)
    first, second = torch.randn(5, 3), torch.randn(5, 3)
    present, overlapping = T([True, True, False, True, True]), torch.eye(5, dtype=torch.bool)
    overlapping[0, 3] = overlapping[3, 0] = True
    terms = []
    for a, b in [(first, second), (second, first)]:
        for row in (0, 1, 3, 4):
            rivals = [other for other in (0, 1, 3, 4) if other == row or not overlapping[row, other]]
            scores = {other: math.exp(torch.cosine_similarity(a[row], b[other], dim=0) / 0.2) for other in rivals}
            terms.append(-math.log(scores[row] / sum(scores.values())))
    assert symmetric_info_nce(first, second, present, overlapping, 0.2).item() == pytest.approx(
        sum(terms) / 8, rel=1e-5
    )


def test_context_posteriors_equal_a_sum_over_all_sequences():
    random = np.random.default_rng(0)
    probabilities, transitions, [shares] = (random.dirichlet(np.ones(3), n) for n in (4, 3, 1))
    expected = np.zeros((4, 3))
    for path in map(np.array, itertools.product(range(3), repeat=4)):
        likelihoods = 0.8 * probabilities[range(4), path] / shares[path] + 0.2
        expected[range(4), path] += shares[path[0]] * transitions[path[:-1], path[1:]].prod() * likelihoods.prod()
    assert context_posteriors(probabilities, transitions, shares, 0.2) == pytest.approx(expected / expected[0].sum())


def test_the_leak_penalty_sees_the_room_in_a_stream_but_not_an_action_that_goes_with_it():
    action, room = torch.eye(4)[[0, 0, 0, 1, 1, 1]], torch.eye(4)[[2, 2, 3, 3, 3, 2]]
    assert leak_penalty(3 * action, action, room).item() == pytest.approx(0, abs=1e-12)
    assert leak_penalty(action + room, action, room) > 10 * leak_penalty(action + 0.1 * room, action, room) > 0
