"""The error that users see, and the row that records a fault which did not stop the run."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path


class InputError(Exception):
    """Something that the user can mend. Prints as one line: where, the cause, the remedy."""

    def __init__(self, where: Path | str, cause: str, remedy: str) -> None:
        super().__init__(str(where), " ".join(cause.split()).rstrip("."), remedy)
        self.where, self.cause, self.remedy = self.args

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}. {self.remedy}"


def first_line(error: BaseException) -> str:
    """What a library's exception says, in one line."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def require_choice(where: str, given: str, choices: Collection[str]) -> None:
    """Refuses a value that is not among the choices."""
    if given not in choices:
        raise InputError(where, f"there is no {given!r}", f"Choose from {', '.join(choices)}.")


@dataclass(frozen=True, kw_only=True)
class Problem:
    """One thing that was skipped or repaired: a row of `data/problems/<stage>.parquet`."""

    take: str | None = None
    camera: str | None = None
    path: str | None = None
    problem: str
    remedy: str

    def __str__(self) -> str:
        where = self.path or "/".join(filter(None, [self.take, self.camera]))
        return f"{where}{': ' if where else ''}{self.problem}. {self.remedy}"
