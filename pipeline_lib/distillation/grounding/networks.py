"""The two grounding networks. Both take a window's video and some step texts, with masks that are false for padding."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import normalize, softplus

from pipeline_lib.distillation.grounding.settings import DenseSettings, RegressionSettings
from pipeline_lib.training.layers import Encoder, mlp, position_codes

_CURVE_CHANNELS = 16
_WIDEST_DILATION_SECONDS = 4
_PLACE_WAVES = 6


class Inputs(NamedTuple):
    video: torch.Tensor
    """(batch, rows, video_dim)."""

    video_valid: torch.Tensor
    text: torch.Tensor
    """(batch, queries, text_dim)."""

    text_valid: torch.Tensor


def _entry(dim: int, width: int, dropout: float = 0.0) -> nn.Sequential:
    return nn.Sequential(nn.Dropout(dropout), nn.Linear(dim, width, bias=False), nn.LayerNorm(width))


class RegressionNetwork(nn.Module):
    """Section 4.1: an encoder per modality, a joint encoder, and a decoder with the steps as its queries."""

    def __init__(self, video_dim: int, text_dim: int, positions: int, settings: RegressionSettings) -> None:
        super().__init__()
        width, stack = settings.width, (settings.width, settings.heads, settings.layers)
        self.position_offset = settings.position_offset
        self.video_entry, self.text_entry = (_entry(video_dim, width, settings.input_dropout), _entry(text_dim, width))
        self.positions = position_codes(positions + settings.position_offset, width)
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
        """(batch, queries, 2) centres and durations in shares of a chunk, and (batch, rows, width) video."""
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
    """Scores every second for each step.

    A step's similarity over time passes through convolutions that all steps share. They learn what a step looks
    like as a curve, which carries over to rooms that training never saw. Each step is scored alone, so any text
    can be asked. Where all the steps asked are known to happen, `arrange` then lets them share out the window.
    """

    known_steps: torch.Tensor
    """The training steps' texts, where they share the video's space. A second that one of them fits better
    speaks against the step that is asked."""

    def __init__(
        self, video_dim: int, text_dim: int, known_steps: int, settings: DenseSettings, rows_per_second: int = 1
    ) -> None:
        super().__init__()
        width = settings.width
        self.register_buffer("known_steps", torch.zeros(known_steps, text_dim))
        self.dropout = nn.Dropout(settings.input_dropout)
        self.video_entry, self.text_entry = _entry(video_dim, width), _entry(text_dim, width)
        self.neighbours = nn.Conv1d(width, width, 5, padding=2, groups=width)  # the only sense of order
        self.video_encoder = Encoder(width, settings.heads, settings.layers)
        self.alone = _CurveReader(6 if known_steps else 2, rows_per_second)
        self.text_encoder = Encoder(width, settings.heads, settings.layers)
        self.placing = nn.Linear(width, _PLACE_WAVES)
        self.together = _CurveReader(4, rows_per_second)

    def forward(self, inputs: Inputs) -> tuple[torch.Tensor, torch.Tensor]:
        """(batch, queries, rows) logits of each step by itself, and (batch, rows, width) video."""
        given, valid = self.dropout(inputs.video), inputs.video_valid[:, None, None]
        video = self.video_entry(given) * inputs.video_valid[..., None]
        video = self.video_encoder(video + self.neighbours(video.mT).mT, inputs.video_valid)
        cosines = [_cosines(self.text_entry(inputs.text), video)]
        if len(self.known_steps):
            cosines.append(_cosines(inputs.text, given))
            cosines.append(cosines[-1] - _cosines(self.known_steps, given).amax(dim=1, keepdim=True))
        curves = 4 * torch.stack(cosines, dim=2)
        usual = (curves * valid).sum(dim=3, keepdim=True) / valid.sum(dim=3, keepdim=True)
        return self.alone(torch.cat([curves, curves - usual], dim=2), inputs.video_valid), video

    def arrange(self, logits: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        """Log-probabilities, (batch, queries, rows), of steps that all happen and so compete for each second.

        Which steps are asked together says where in the window each is likely to be, even if the view is blocked.
        """
        valid, asked = inputs.video_valid, inputs.text_valid[..., None]
        place = (torch.arange(valid.shape[1], device=valid.device) + 0.5) / valid.sum(dim=1, keepdim=True)
        waves = torch.cos(torch.pi * torch.arange(_PLACE_WAVES, device=valid.device)[:, None] * place[:, None])
        likely = (self.placing(self.text_encoder(self.text_entry(inputs.text), inputs.text_valid)) @ waves).float()
        shares = _compete(logits + likely, asked)
        peak = shares.masked_fill(~valid[:, None], -torch.inf).amax(dim=2, keepdim=True)
        curves = torch.stack([logits / 4, likely / 4, shares.exp(), (shares - peak).clamp(max=0).exp()], dim=2)
        return _compete(logits + likely + self.together(curves, valid), asked)


class _CurveReader(nn.Module):
    """Dilated convolutions from (batch, queries, curves, rows) to (batch, queries, rows)."""

    def __init__(self, curves: int, rows_per_second: int) -> None:
        super().__init__()
        self.entry, self.exit = nn.Conv1d(curves, _CURVE_CHANNELS, 3, padding=1), nn.Conv1d(_CURVE_CHANNELS, 1, 1)
        dilations = [2**power for power in range((_WIDEST_DILATION_SECONDS * rows_per_second).bit_length())]
        self.layers = nn.ModuleList(
            nn.Conv1d(_CURVE_CHANNELS, _CURVE_CHANNELS, 3, padding=step, dilation=step) for step in dilations
        )

    def forward(self, curves: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
        kept = valid.repeat_interleave(curves.shape[1], dim=0)[:, None]
        hidden = self.entry(curves.flatten(0, 1) * kept) * kept
        for layer in self.layers:
            hidden = hidden + layer(hidden.relu()) * kept
        return self.exit(hidden.relu()).view(*curves.shape[:2], -1).float()


def _cosines(text: torch.Tensor, video: torch.Tensor) -> torch.Tensor:
    return normalize(text, dim=-1) @ normalize(video, dim=-1).mT


def _compete(logits: torch.Tensor, asked: torch.Tensor) -> torch.Tensor:
    """A softmax over the steps asked and a logit of zero for none of them."""
    logits = logits.masked_fill(~asked, -1e4)
    return logits - softplus(logits.logsumexp(dim=1, keepdim=True))
