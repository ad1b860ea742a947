"""Section 3.3: which view each view learns from, as training goes on."""

from dataclasses import dataclass

import numpy as np

from pipeline_lib.distillation.settings import CurriculumSettings


@dataclass(frozen=True)
class Phase:
    number: int
    """From 1."""

    is_last: bool


def phase_lengths(total: int, phases: int, final_share: float) -> list[int]:
    """In epochs or steps. The early phases share equally what the last leaves; it takes any remainder."""
    early = (total - round(total * final_share)) // (phases - 1) if phases > 1 else 0
    return [early] * (phases - 1) + [total - early * (phases - 1)]


def phase_at(step: int, total: int, phases: int, final_share: float) -> Phase:
    early = phase_lengths(total, phases, final_share)[0] if 1 < phases <= total + 1 else 0
    number = min(step // early + 1, phases) if early else phases
    return Phase(number, number == phases)


def positive_ranks(
    rank: np.ndarray, ranked: np.ndarray, has_ego: np.ndarray, phase: Phase, settings: CurriculumSettings
) -> np.ndarray:
    """The rank that each source learns from, or -1 for none.

    `rank` is the source's own (-1 if unranked), `ranked` the number of ranked views at that second, and
    `has_ego` whether rank 0 is the ego. With no ego, the best view has nothing better to learn from.
    """
    best_exo = has_ego.astype(int)
    lowest = best_exo if settings.stop_at == "best_exo" or not settings.enabled else np.zeros_like(best_exo)
    climbed = lowest if phase.is_last or not settings.enabled else np.maximum(lowest, rank - phase.number)
    positive = np.select(
        [rank < 0, has_ego & (rank == 0), rank == best_exo],
        [np.minimum(lowest if phase.is_last else best_exo, ranked - 1), 1, rank - 1],
        climbed,
    )
    return np.where(positive < ranked, positive, -1)


def negative_ranks(
    rank: np.ndarray, positive: np.ndarray, ranked: np.ndarray, settings: CurriculumSettings
) -> np.ndarray:
    """The worst view's rank, or -1 where that is the source or its positive."""
    worst = ranked - 1
    if settings.worst_source == "second_worst":
        return np.where(rank == worst, worst - 1, np.where(positive == worst, -1, worst)).clip(min=-1)
    return np.where((rank == worst) | (positive == worst), -1, worst)
