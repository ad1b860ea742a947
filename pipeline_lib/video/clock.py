"""The rule of time: row `s` covers `[s, s + 1)`, and stands for the instant `s + 0.5`."""

import math
from fractions import Fraction


def row_count(seconds: float | Fraction) -> int:
    return max(1, math.ceil(seconds - Fraction(1, 2)))


def instants_before(seconds: Fraction, per_second: int) -> int:
    """How many of the instants `(k + 0.5) / per_second`, k = 0, 1, ..., come strictly before `seconds`."""
    numerator, denominator = seconds.numerator, seconds.denominator
    return max(0, -((denominator - 2 * numerator * per_second) // (2 * denominator)))
