"""How training can end. Apart from the loop, so that a stage with nothing to train never imports torch."""

Curves = list[dict[str, float]]
"""One row per epoch."""


class NotTrainable(Exception):  # noqa: N818 (it is an outcome, and no error)
    """The data set lacks what a model needs. Its stage says so, and lets the rest run."""

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)
        self.reason, self.remedy = reason, remedy
