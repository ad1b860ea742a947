"""What evaluating one task gives."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from pipeline_lib.runtime.errors import Problem


@dataclass
class Results:
    scores: list[dict[str, Any]] = field(default_factory=list)
    measures: list[dict[str, Any]] = field(default_factory=list)
    """Rows like those of `scores`, for what is no share and may be negative, such as a correlation."""

    tables: dict[str, pa.Table] = field(default_factory=dict)
    """By their path under `data/`, less the suffix: `predictions/grounding/plain`."""

    problems: list[Problem] = field(default_factory=list)

    def keep(self, folder: str, model: str, items: pa.Table) -> pa.Table:
        self.tables[f"{folder}/{model}"] = items.add_column(0, "model", pa.repeat(model, len(items)))
        return items

    def leave_out(self, what: str, reason: str, remedy: str) -> "Results":
        self.problems.append(Problem(problem=f"{what} is not scored: {reason}", remedy=remedy))
        return self

    def add(self, other: "Results") -> None:
        self.scores += other.scores
        self.measures += other.measures
        self.tables |= other.tables
        self.problems += other.problems
