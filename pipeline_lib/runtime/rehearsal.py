"""Timing the parts of a stage while `crossview plan` rehearses it on a sample. In a real run this does nothing."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

LOADING, EXTRACTING, GENERATING, EMBEDDING, TRAINING = "loading", "extracting", "generating", "embedding", "training"


@dataclass
class Rehearsal:
    """Where one stage's time went."""

    times_updates: bool
    """False makes a single update of each model, which is enough to have a model to go on with."""

    seconds: dict[str, float] = field(default_factory=dict)
    """By kind of work. A part that lies within another counts only as itself."""

    amounts: Counter[str] = field(default_factory=Counter)
    """How much of each kind was done: seconds of video, replies or texts."""

    schedules: list[Callable[[float, float], float]] = field(default_factory=list)
    """For each model, the seconds of its whole training with so many times the training and the held-out data."""


_current: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)


def current_rehearsal() -> Rehearsal | None:
    return _current.get()


@contextmanager
def rehearsing(rehearsal: Rehearsal) -> Iterator[None]:
    token = _current.set(rehearsal)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def timed(kind: str, amount: float = 0) -> Iterator[None]:
    """Counts the block's time, and so much work, under this kind."""
    if (rehearsal := _current.get()) is None:
        yield
        return
    started = time.perf_counter() - sum(rehearsal.seconds.values())
    yield
    own = time.perf_counter() - sum(rehearsal.seconds.values()) - started
    rehearsal.seconds[kind] = rehearsal.seconds.get(kind, 0) + own
    rehearsal.amounts[kind] += round(amount)
