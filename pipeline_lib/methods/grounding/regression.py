"""The distillation paper's grounding model (section 4.1), which regresses each step's centre and duration.

Equation 6 is the weighted sum of its three losses and of `curriculum.info_nce`.
"""

from typing import Literal

import numpy as np
import torch
from torch import nn

from pipeline_lib.methods.grounding.base import (
    GroundingInputs,
    GroundingNetwork,
    GroundingTargets,
    InputConfig,
    input_projection,
)
from pipeline_lib.methods.layers import TransformerEncoder, decoder_layers, masked_mean, mlp, positional_embedding


def iou_loss(predicted: torch.Tensor, true: torch.Tensor) -> torch.Tensor:
    """`1 - intersection / union`, from two (..., 2) tensors of centres and durations to (...)."""
    centre, true_centre = predicted[..., 0], true[..., 0]
    duration = predicted[..., 1].clamp(min=0)
    true_duration = true[..., 1]
    end = torch.minimum(centre + duration / 2, true_centre + true_duration / 2)
    start = torch.maximum(centre - duration / 2, true_centre - true_duration / 2)
    intersection = (end - start).clamp(min=0)
    return 1 - intersection / (duration + true_duration - intersection).clamp(min=1e-8)


def span_losses(predicted: torch.Tensor, true: torch.Tensor, valid: torch.Tensor) -> dict[str, torch.Tensor]:
    """The L1 losses of the centre and the duration, and the IoU loss. Spans are (..., 2), and `valid` is (...)."""
    predicted, true = predicted.float(), true.float()
    errors = (predicted - true).abs()
    return {
        "centre": masked_mean(errors[..., 0], valid),
        "duration": masked_mean(errors[..., 1], valid),
        "iou": masked_mean(iou_loss(predicted, true), valid),
    }


class Network(GroundingNetwork):
    """An encoder for each modality, a joint encoder, and a decoder that has the steps as its queries.

    The defaults are the paper's. Its authors' code has a `linear` span head, the `mean` of the encoders' layers, and
    positions that start at a random offset below 32.
    """

    def __init__(
        self,
        config: InputConfig,
        *,
        width: int = 512,
        heads: int = 8,
        layers: int = 6,
        input_dropout: float = 0.0,
        span_head: Literal["mlp", "linear"] = "mlp",
        encoder_output: Literal["last", "mean"] = "last",
        position_offset: int = 0,
    ) -> None:
        super().__init__()
        self.config, self.position_offset = config, position_offset
        self.is_replayable = not position_offset
        self.video_entry = input_projection(config.video_dim, width, input_dropout)
        self.text_entry = input_projection(config.text_dim, width)
        self.positions = positional_embedding(config.positions + position_offset, width)
        self.video_encoder = TransformerEncoder(width, heads, layers, mean_of_layers=encoder_output == "mean")
        self.text_encoder = TransformerEncoder(width, heads, layers, mean_of_layers=encoder_output == "mean")
        self.joint_encoder = TransformerEncoder(width, heads, layers)
        self.decoder = decoder_layers(width, heads, layers)
        head = [mlp(width, width, 2), nn.Sigmoid()] if span_head == "mlp" else [nn.Linear(width, 2)]
        self.span_head = nn.Sequential(nn.LayerNorm(width), *head)

    def forward(self, inputs: GroundingInputs) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives (batch, queries, 2) centres and durations in shares of a chunk, and (batch, rows, width) video."""
        rows = inputs.video.shape[1]
        offset = int(torch.randint(self.position_offset, ())) if self.training and self.position_offset else 0
        positions = self.positions[offset : offset + rows]
        video = self.video_encoder(self.video_entry(inputs.video) + positions, inputs.video_valid)
        text = self.text_encoder(self.text_entry(inputs.text), inputs.text_valid)
        valid = torch.cat([inputs.video_valid, inputs.text_valid], dim=1)
        joint = self.joint_encoder(torch.cat([video + positions, text], dim=1), valid)
        context, queries = joint[:, :rows], joint[:, rows:]
        for layer in self.decoder:
            queries = layer(
                queries, context, tgt_key_padding_mask=~inputs.text_valid, memory_key_padding_mask=~inputs.video_valid
            )
        with torch.autocast(queries.device.type, enabled=False):  # half precision cannot tell rows apart
            return self.span_head(queries.float()), video

    def losses(
        self, answers: torch.Tensor, inputs: GroundingInputs, targets: GroundingTargets
    ) -> dict[str, torch.Tensor]:
        return span_losses(answers, targets.spans, targets.valid)

    def predict(self, inputs: GroundingInputs) -> np.ndarray:
        answers = self(inputs)[0].cpu().numpy()
        centre = answers[..., :1]
        duration = answers[..., 1:].clip(min=0)
        return (centre + duration * [-0.5, 0.5]) * self.config.positions
