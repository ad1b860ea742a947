"""The two grounding networks. Both take a window's video and some step texts, with masks that are false for padding."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import gelu, normalize

from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings
from pipeline_lib.training.layers import Encoder, mlp, position_codes

_CURVE_CHANNELS = 16
_CURVE_DILATIONS = (1, 2, 4)


class Inputs(NamedTuple):
    video: torch.Tensor
    """(batch, seconds, video_dim)."""

    video_valid: torch.Tensor
    text: torch.Tensor
    """(batch, queries, text_dim)."""

    text_valid: torch.Tensor


def _entry(dim: int, width: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(dim, width, bias=False), nn.LayerNorm(width))


class RegressionNetwork(nn.Module):
    """Section 4.1: an encoder per modality, a joint encoder, and a decoder with the steps as its queries."""

    def __init__(self, video_dim: int, text_dim: int, chunk_seconds: int, settings: RegressionSettings) -> None:
        super().__init__()
        width, stack = settings.width, (settings.width, settings.heads, settings.layers)
        self.position_offset = settings.position_offset
        self.video_entry, self.text_entry = (_entry(video_dim, width, settings.input_dropout), _entry(text_dim, width))
        self.positions = position_codes(chunk_seconds + settings.position_offset, width)
        self.video_encoder = Encoder(*stack, mean_of_layers=settings.encoder_output == "mean")
        self.text_encoder = Encoder(*stack, mean_of_layers=settings.encoder_output == "mean")
        self.joint_encoder = Encoder(*stack)
        self.decoder = nn.ModuleList(
            nn.TransformerDecoderLayer(width, settings.heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(settings.layers)
        )
        head = [mlp(width, width, 2), nn.Sigmoid()] if settings.span_head == "mlp" else [nn.Linear(width, 2)]
        self.span_head = nn.Sequential(nn.LayerNorm(width), *head)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """(batch, queries, 2) centres and durations in shares of a chunk, and (batch, seconds, width) video."""
        seconds = inputs.video.shape[1]
        offset = int(torch.randint(self.position_offset, ())) if self.training and self.position_offset else 0
        positions = self.positions[offset : offset + seconds]
        video = self.video_encoder(self.video_entry(inputs.video) + positions, inputs.video_valid)
        text = self.text_encoder(self.text_entry(inputs.text), inputs.text_valid)
        valid = torch.cat([inputs.video_valid, inputs.text_valid], dim=1)
        joint = self.joint_encoder(torch.cat([video + positions, text], dim=1), valid)
        context, queries = joint[:, :seconds], joint[:, seconds:]
        for layer in self.decoder:
            queries = layer(
                queries, context, tgt_key_padding_mask=~inputs.text_valid, memory_key_padding_mask=~inputs.video_valid
            )
        with torch.autocast(queries.device.type, enabled=False):  # half precision cannot tell seconds apart
            return self.span_head(queries.float()), video


class DenseNetwork(nn.Module):
    """Scores every second for each step, without regard to the other queries, so any text can be asked alone.

    A step's similarity over time passes through convolutions that all steps share. They learn what a step
    looks like as a curve, which carries over to steps and rooms that training never saw.
    """

    def __init__(self, video_dim: int, text_dim: int, shared_space: bool, settings: DenseSettings) -> None:
        super().__init__()
        width, self.shared_space = settings.width, shared_space
        self.video_entry, self.text_entry = (_entry(video_dim, width, settings.input_dropout), _entry(text_dim, width))
        self.neighbours = nn.Conv1d(width, width, 5, padding=2, groups=width)  # the only sense of order
        self.video_encoder = Encoder(width, settings.heads, settings.layers)
        self.curve_entry = nn.Conv1d(6 if shared_space else 3, _CURVE_CHANNELS, 3, padding=1)
        self.curve_layers = nn.ModuleList(
            nn.Conv1d(_CURVE_CHANNELS, _CURVE_CHANNELS, 3, padding=step, dilation=step) for step in _CURVE_DILATIONS
        )
        self.curve_exit = nn.Conv1d(_CURVE_CHANNELS, 1, 1)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """(batch, queries, seconds) logits, and (batch, seconds, width) video."""
        video = self.video_entry(inputs.video) * inputs.video_valid[..., None]
        video = self.video_encoder(video + self.neighbours(video.mT).mT, inputs.video_valid)
        pairs = [(self.text_entry(inputs.text), video)]
        if self.shared_space:
            pairs.append((inputs.text, inputs.video))
        cosines = torch.stack([normalize(text, dim=2) @ normalize(seen, dim=2).mT for text, seen in pairs], dim=2)
        valid = inputs.video_valid[:, None, None].expand(-1, cosines.shape[1], -1, -1).flatten(0, 1)
        curves = 4 * cosines.flatten(0, 1) * valid
        usual = curves.sum(dim=2, keepdim=True) / valid.sum(dim=2, keepdim=True)
        peak = curves.masked_fill(~valid, -torch.inf).amax(dim=2, keepdim=True)
        hidden = self.curve_entry(torch.cat([curves, curves - usual, curves - peak], dim=1) * valid) * valid
        for layer in self.curve_layers:
            hidden = hidden + layer(gelu(hidden)) * valid
        return self.curve_exit(gelu(hidden)).view(*cosines.shape[:2], -1).float(), video
