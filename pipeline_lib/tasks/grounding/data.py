"""The training batches of grounding: windows, their queries, and the targets of distillation.

The host draws a batch as small arrays of indices. Whatever needs the features is left to the device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from pipeline_lib.methods.curriculum import Phase, draw_rows, least_similar_step, target_views
from pipeline_lib.storage.shards import STEPS_NAME
from pipeline_lib.storage.vectors import TextVectors
from pipeline_lib.tasks.grounding.settings import CurriculumSettings
from pipeline_lib.tasks.grounding.windows import Windows
from pipeline_lib.training.corpus import Corpus
from pipeline_lib.training.gathering import FeatureGatherer

Gather = Callable[[torch.Tensor], torch.Tensor]
"""From (...) rows of a corpus to their (..., dim) features."""


@dataclass(frozen=True)
class AlignedText:
    """The step names' vectors, as `align` leaves them."""

    vectors: np.ndarray
    """(labels, dim) unit vectors."""

    shared_space: bool
    """Whether their cosine with a row of video means anything."""

    no_step: np.ndarray | None
    """(1, dim): what rows outside every step were drawn to, where the space was learned."""


def read_aligned_text(folder: Path, labels: list[str]) -> AlignedText:
    """Reads the vectors of these step names, in their order, from the output of `align`."""
    text = TextVectors.read(folder / STEPS_NAME)
    no_step = np.array(text.recipe["no_step"], np.float32) if text.recipe.get("no_step") else None
    return AlignedText(text.of(labels), text.recipe.get("shared_space", False), no_step)


class TimeNegativePlan(NamedTuple):
    """What the device needs to choose each row's negative from another step of its window."""

    labels: torch.Tensor
    """(batch, steps): the window's steps, as positions in the corpus's labels."""

    inside_step: torch.Tensor
    inside_label: torch.Tensor
    """Both are (batch, steps, rows): whether a row lies in this step, and in any step of its name."""

    random_similarities: torch.Tensor | None
    """(batch, rows, steps). They stand in for cosines where video and text share no space."""

    ego_rows: torch.Tensor | None
    """(batch, rows) of the corpus, where the ego's features choose the step and not the source's."""

    uniform: torch.Tensor
    """(batch, rows) random numbers, which choose the row within that step."""


class DistillationPlan(NamedTuple):
    """The targets of a batch's rows, as far as the host can choose them."""

    view_rows: torch.Tensor
    """(batch, rows, 2) of the corpus: the positive and the view negative, or -1 for none."""

    time_negatives: TimeNegativePlan | None


class Distraction(NamedTuple):
    """Footage from elsewhere, to mix into a batch's windows."""

    rows: torch.Tensor
    """(batch, rows) of the corpus."""

    weights: torch.Tensor
    """(batch, rows, 1)."""


class GroundingBatch(NamedTuple):
    """One batch of training windows. `spans` and `inside` are as in `GroundingTargets`."""

    rows: torch.Tensor
    """(batch, rows) of the corpus."""

    valid: torch.Tensor
    """(batch, rows), false for padding."""

    queries: torch.Tensor
    """(batch, queries): positions in the corpus's labels, or -1 for padding."""

    spans: torch.Tensor
    inside: torch.Tensor
    distraction: Distraction | None
    distillation: DistillationPlan | None


def draw_absent_steps(windows: Windows, corpus: Corpus, count: int, random: np.random.Generator) -> np.ndarray:
    """(batch, count) labels that a window does not show, in turn of any take and of its own; -1 for a failed draw."""
    shape = (len(windows.take), count)
    of_take = corpus.step_label[windows.take]
    steps = (random.random(shape) * (of_take >= 0).sum(axis=1, keepdims=True)).astype(int)
    absent = random.choice(corpus.used_labels, shape)
    absent[:, 1::2] = np.take_along_axis(of_take, steps, axis=1)[:, 1::2]
    absent[(absent[..., None] == windows.labels[:, None]).any(axis=2)] = -1
    return absent


def draw_distraction(windows: Windows, corpus: Corpus, most: float, random: np.random.Generator) -> Distraction:
    """Draws footage to mix into each window, by a weight of up to `most` that wanders from row to row.

    The features of training takes fit their labels better than any new take's will. With this the model also meets
    stretches in which they point to the wrong step.
    """
    count, rows = windows.rows.shape
    others = (random.integers(len(corpus.features), size=(count, 1)) + np.arange(rows)) % len(corpus.features)
    knots = random.uniform(0, most, (count, 2 + rows // corpus.rows_per_second))
    weights = [np.interp(np.arange(rows) / corpus.rows_per_second, np.arange(len(own)), own) for own in knots]
    return Distraction(torch.from_numpy(others), torch.from_numpy(np.array(weights, np.float32)[..., None]))


@dataclass(frozen=True)
class TargetChooser:
    """Chooses the frozen features that each row of a window is drawn to, and pushed from (section 3.2)."""

    corpus: Corpus
    settings: CurriculumSettings
    shared_space: bool

    def plan(self, windows: Windows, phase: Phase, random: np.random.Generator) -> DistillationPlan:
        """Chooses each row's positive and negative views, and draws the random numbers for its time negatives.

        This part runs on the host, so that the loss on the device never waits.
        """
        corpus, settings = self.corpus, self.settings
        ranks = corpus.rank_of[windows.moments]
        is_ego = corpus.is_ego[windows.take, None]
        stop_at = settings.stop_at
        if not settings.enabled:  # every exo view learns from the best one throughout
            phase = Phase(1, is_last=True)
            stop_at = "best_exo"
        of_every_view = target_views(ranks, is_ego, phase, stop_at=stop_at, worst_source=settings.worst_source)
        views = of_every_view[np.arange(len(ranks)), :, windows.view]
        wanted = (views >= 0) & windows.valid[..., None] & [True, settings.view_negative]
        view_rows = torch.from_numpy(np.where(wanted, corpus.row_of[windows.moments[..., None], views], -1))
        if not settings.time_negative:
            return DistillationPlan(view_rows, None)

        similarities = ego_rows = None
        if not self.shared_space:
            similarities = torch.from_numpy(random.random((*ranks.shape[:2], windows.labels.shape[1]))).float()
        elif settings.step_chosen_by == "ego":
            ranked_ego = is_ego & (ranks == 0)
            of_ego = corpus.row_of[windows.moments, ranked_ego.argmax(axis=2)]
            ego_rows = torch.from_numpy(np.where(ranked_ego.any(axis=2) & windows.valid, of_ego, windows.rows))
        time_negatives = TimeNegativePlan(
            labels=torch.from_numpy(windows.labels),
            inside_step=torch.from_numpy(windows.inside_steps),
            inside_label=torch.from_numpy(windows.inside_labels),
            random_similarities=similarities,
            ego_rows=ego_rows,
            uniform=torch.from_numpy(random.random(windows.moments.shape)).float(),
        )
        return DistillationPlan(view_rows, time_negatives)

    def resolve(
        self, plan: DistillationPlan, rows: torch.Tensor, valid: torch.Tensor, video: torch.Tensor, text: torch.Tensor,
        gather: Gather,
    ) -> torch.Tensor:  # fmt: skip
        """The device's part: (batch, rows, 3) rows of the corpus for the positive and both negatives, or -1.

        `rows`, `valid` and the (batch, rows, dim) `video` are the windows' own. `text` has a vector for each label.
        """
        other_time = torch.full_like(rows, -1)
        if (time := plan.time_negatives) is not None:
            inside = time.inside_step
            allowed = inside.any(dim=2)[:, None] & ~time.inside_label.mT
            if time.random_similarities is not None:
                step = time.random_similarities.masked_fill(~allowed, torch.inf).argmin(dim=2)
            else:
                chooser = video if time.ego_rows is None else gather(time.ego_rows)
                step = least_similar_step(chooser, text[time.labels], allowed)
            has_step = allowed.any(dim=2)
            if self.settings.lone_step == "outside":  # the background counts as one more step
                inside = torch.cat([inside, (valid & ~inside.any(dim=1))[:, None]], dim=1)
                step = step.masked_fill(~has_step, inside.shape[1] - 1)
                has_step = torch.ones_like(has_step)
            drawn = draw_rows(inside, step, time.uniform)
            other_time = torch.where(has_step & valid & (drawn >= 0), rows.gather(1, drawn.clamp(min=0)), other_time)
        return torch.cat([plan.view_rows, other_time[..., None]], dim=2)

    def rows(self, windows: Windows, text: np.ndarray, phase: Phase, random: np.random.Generator) -> np.ndarray:
        """`plan` and `resolve`, both on the host."""
        gather = FeatureGatherer(self.corpus.features, torch.device("cpu"))
        rows, valid = map(torch.from_numpy, (windows.rows, windows.valid))
        plan = self.plan(windows, phase, random)
        return self.resolve(plan, rows, valid, gather(rows), torch.from_numpy(text), gather).numpy()
