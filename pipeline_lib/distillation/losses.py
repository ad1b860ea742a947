"""The paper's losses, as functions of tensors. All work in float32, and ignore padding."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from pipeline_lib.training.layers import masked_mean


def distillation_loss(
    anchors: torch.Tensor, targets: torch.Tensor, present: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Section 3.2's InfoNCE, averaged over the seconds that have a positive.

    `anchors` is (..., dim). `targets` is (..., 1 + negatives, dim), with the positive first, and `present`
    says which of them exist. With no negative there is nothing to contrast, and a second adds zero.
    """
    cosines = (normalize(targets.float(), dim=-1) * normalize(anchors.float(), dim=-1)[..., None, :]).sum(dim=-1)
    logits = (cosines / temperature).masked_fill(~present, -1e9)
    return masked_mean(-logits.log_softmax(dim=-1)[..., 0], present[..., 0])


def span_losses(predicted: torch.Tensor, true: torch.Tensor, valid: torch.Tensor) -> dict[str, torch.Tensor]:
    """Section 4.1. Spans are (..., 2) as (centre, duration), in shares of a chunk."""
    predicted, true = predicted.float(), true.float()
    (centre, duration), (true_centre, true_duration) = predicted.unbind(-1), true.unbind(-1)
    length = duration.clamp(min=0)
    end = torch.minimum(centre + length / 2, true_centre + true_duration / 2)
    shared = (end - torch.maximum(centre - length / 2, true_centre - true_duration / 2)).clamp(min=0)
    return {
        "centre": masked_mean((centre - true_centre).abs(), valid),
        "duration": masked_mean((duration - true_duration).abs(), valid),
        "iou": masked_mean(1 - shared / (length + true_duration - shared).clamp(min=1e-8), valid),
    }


def second_losses(
    logits: torch.Tensor, arranged: torch.Tensor, inside: torch.Tensor, valid: torch.Tensor
) -> dict[str, torch.Tensor]:
    """The dense model's: is each second inside each step? All are (batch, queries, rows).

    `arranged` has log-probabilities for the first queries only, those that happen in the window.
    """
    own = slice(arranged.shape[1])
    missed = -torch.log1p(-arranged.exp().clamp(max=1 - 1e-6))
    return {
        "alone": masked_mean(binary_cross_entropy_with_logits(logits, inside, reduction="none"), valid),
        "arranged": masked_mean(torch.where(inside[:, own] > 0, -arranged, missed), valid[:, own]),
    }


def pair_loss(
    first: torch.Tensor, second: torch.Tensor, present: torch.Tensor, overlapping: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Section 4.2's InfoNCE over a batch, in both directions: row i of `first` belongs with row i of `second`.

    `present` (batch,) marks the pairs that exist. `overlapping` (batch, batch) marks clips that show the
    same moment, which are not each other's negatives.
    """
    with torch.autocast(first.device.type, enabled=False):
        logits = normalize(first.float(), dim=1) @ normalize(second.float(), dim=1).T / temperature
    own = torch.eye(len(first), dtype=torch.bool, device=first.device)
    logits = logits.masked_fill(~own & (overlapping | ~present | ~present[:, None]), -1e9)
    labels = torch.arange(len(first), device=first.device)
    both = cross_entropy(logits, labels, reduction="none") + cross_entropy(logits.T, labels, reduction="none")
    return masked_mean(both / 2, present)
