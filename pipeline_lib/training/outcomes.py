"""How training can end. Apart from the loop, so that a stage with nothing to train never imports torch."""

Curves = list[dict[str, float]]
"""One row per epoch."""

USE_THE_PLAIN_MODEL = "Use the plain model, and switch this one off under models in params.yaml."
"""The remedy for a model that needs more views than the training takes have."""


def mean_curves(curves: list[Curves]) -> Curves:
    """Averages the curves of several models that trained for the same epochs."""
    return [{key: sum(row[key] for row in rows) / len(rows) for key in rows[0]} for rows in zip(*curves, strict=True)]


class NotTrainable(Exception):  # noqa: N818 (it is an outcome, and no error)
    """The data set lacks what a model needs. Its stage says so, and lets the rest run."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy
