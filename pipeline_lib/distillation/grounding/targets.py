"""Section 3.2: the frozen features that each second of a window is drawn to, and pushed from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from pipeline_lib.distillation.curriculum import Phase, negative_ranks, positive_ranks
from pipeline_lib.distillation.grounding.windows import Windows
from pipeline_lib.distillation.settings import CurriculumSettings
from pipeline_lib.training.corpus import Corpus


@dataclass(frozen=True)
class TargetChooser:
    """The host plans, with small arrays of indices; whatever needs the features is left to the device."""

    corpus: Corpus
    settings: CurriculumSettings
    shared_space: bool
    """Without one, no step is less like a second than another, and the other step is drawn at random."""

    def plan(self, windows: Windows, phase: Phase, random: np.random.Generator) -> dict[str, np.ndarray]:
        """`views` is (batch, rows, 2) rows of the corpus: the positive and the view negative; -1 for none."""
        corpus, settings, moments = self.corpus, self.settings, windows.moments
        rank = corpus.rank_of[moments, windows.view[:, None]]
        view_at = corpus.view_at[moments]
        ranked = (view_at >= 0).sum(axis=2)
        has_ego = corpus.is_ego[windows.take[:, None], view_at[..., 0]] & (ranked > 0)

        def row_at(ranks: np.ndarray) -> np.ndarray:
            view = np.take_along_axis(view_at, ranks.clip(min=0)[..., None], axis=2)[..., 0]
            return np.where((ranks >= 0) & windows.valid, corpus.row_of[moments, view], -1)

        positive = positive_ranks(rank, ranked, has_ego, phase, settings)
        negative = negative_ranks(rank, positive, ranked, settings) if settings.view_negative else rank * 0 - 1
        plan = {"rows": windows.rows, "valid": windows.valid, "labels": windows.labels}
        plan["views"] = np.stack([row_at(positive), row_at(negative)], axis=2)
        if settings.time_negative:
            plan |= {"inside": windows.inside_steps, "own": windows.inside_namesakes()}
            if not self.shared_space:
                plan["likeness"] = random.random((*moments.shape, windows.labels.shape[1])).astype(np.float32)
            elif settings.step_chosen_by == "ego":
                plan["judges"] = np.where(has_ego & windows.valid, row_at(np.zeros_like(rank)), windows.rows)
            plan["lots"] = random.random(moments.shape).astype(np.float32)
        return plan

    def resolve(
        self,
        plan: dict[str, torch.Tensor],
        video: torch.Tensor,
        text: torch.Tensor,
        gather: Callable[[torch.Tensor], torch.Tensor],
    ) -> torch.Tensor:
        """(batch, rows, 3) rows of the corpus: positive, view negative, time negative; -1 for none.

        `video` has the windows' own features, `text` a vector for each label, and `gather` gives any rows' features.
        """
        other_time = torch.full_like(plan["rows"], -1)
        if self.settings.time_negative:
            judges = gather(plan["judges"]) if "judges" in plan else video
            seconds = self._time_negatives(plan, judges, text[plan["labels"]], plan["valid"])
            other_time = torch.where(seconds >= 0, plan["rows"].gather(1, seconds.clamp(min=0)), other_time)
        return torch.cat([plan["views"], other_time[..., None]], dim=2)

    def rows(self, windows: Windows, text: np.ndarray, phase: Phase, random: np.random.Generator) -> np.ndarray:
        """Both parts, on the host."""
        plan = {key: torch.from_numpy(array) for key, array in self.plan(windows, phase, random).items()}
        features = torch.from_numpy(self.corpus.features)
        return self.resolve(plan, features[plan["rows"]], torch.from_numpy(text), features.__getitem__).numpy()

    def _time_negatives(
        self, plan: dict[str, torch.Tensor], video: torch.Tensor, text: torch.Tensor, valid: torch.Tensor
    ) -> torch.Tensor:
        """Equation 5: for each second, another of its window, from the step least like it and never its own.

        `video` is (batch, rows, dim), of the view that judges, and `text` (batch, queries, dim).
        Returns (batch, rows) positions in the window, or -1 for none.
        """
        inside = plan["inside"]  # (batch, queries, rows)
        allowed = inside.any(dim=2)[:, None] & ~plan["own"].mT
        with torch.autocast(video.device.type, enabled=False):  # a second's length does not change its least like step
            likeness = video.float() @ text.float().mT if self.shared_space else plan["likeness"]
        step, has_step = likeness.masked_fill(~allowed, torch.inf).argmin(dim=2), allowed.any(dim=2)
        if self.settings.lone_step == "outside":  # the background, as one more step
            inside = torch.cat([inside, (valid & ~inside.any(dim=1))[:, None]], dim=1)
            step, has_step = step.masked_fill(~has_step, inside.shape[1] - 1), torch.ones_like(has_step)
        # All the steps' seconds in one running count, so that a draw is one search.
        counts = inside.flatten(1).cumsum(dim=1)
        sizes = inside.sum(dim=2)
        size, before = sizes.gather(1, step), (sizes.cumsum(dim=1) - sizes).gather(1, step)
        drawn = torch.searchsorted(counts, before + torch.minimum((plan["lots"] * size).long(), size - 1), right=True)
        return torch.where(has_step & (size > 0) & valid, drawn % inside.shape[2], -1)
