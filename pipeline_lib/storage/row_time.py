"""The rule of time: at `r` rows a second, row `k` covers `[k / r, (k + 1) / r)`, and stands for its middle."""

import math
from fractions import Fraction


def row_count(seconds: float | Fraction, rows_per_second: int = 1) -> int:
    """The number of rows of a video of this length: those whose middle it reaches, and at least one."""
    return max(1, math.ceil(seconds * rows_per_second - Fraction(1, 2)))


def offset_rows(offset_seconds: float, rows_per_second: int) -> int:
    """Rounds an offset to rows: a view's own row `k` is on screen at row `k + offset_rows` of its take."""
    return math.ceil(offset_seconds * rows_per_second - 0.5)


def instants_before(seconds: Fraction, per_second: int) -> int:
    """How many of the instants `(k + 0.5) / per_second`, k = 0, 1, ..., come strictly before `seconds`."""
    numerator, denominator = seconds.numerator, seconds.denominator
    return max(0, -((denominator - 2 * numerator * per_second) // (2 * denominator)))
