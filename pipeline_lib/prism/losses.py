"""PRISM's losses, as functions of tensors, in float32."""

import torch
from torch.nn.functional import cosine_similarity, normalize

from pipeline_lib.training.layers import masked_mean


def composition_logits(
    composed: torch.Tensor, targets: torch.Tensor, text_ids: torch.Tensor, temperature: float
) -> torch.Tensor:
    """(pairs, pairs), from two of (pairs, dim). Pairs with one `text_ids` entry are not each other's negatives."""
    with torch.autocast(composed.device.type, enabled=False):
        logits = normalize(composed.float(), dim=1) @ normalize(targets.float(), dim=1).T / temperature
    own = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
    return logits.masked_fill((text_ids[:, None] == text_ids) & ~own, -torch.inf)


def decomposition_loss(logits: torch.Tensor) -> torch.Tensor:
    """Equation 4: each composed latent against every composed text."""
    return -logits.log_softmax(dim=1).diagonal().mean()


def temporal_loss(forecasts: torch.Tensor, targets: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """Equation 8, plus one so that it ends at zero. Both are (clips, frames, streams, width); `valid` (clips, frames).

    The forecast made at a frame is held against the target at the next.
    """
    cosines = cosine_similarity(forecasts[:, :-1].float(), targets[:, 1:].detach().float(), dim=3)
    return masked_mean(1 - cosines.mean(dim=2), valid[:, 1:])
