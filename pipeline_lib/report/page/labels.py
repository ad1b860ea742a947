"""The page of timelines that `crossview label` writes."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

from pipeline_lib.evaluation.verdicts import shortfalls
from pipeline_lib.methods.labelling.supervised import HeldOut
from pipeline_lib.report.summary import Rows, interval_of
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.tasks.labelling.model import Labeller
from pipeline_lib.tasks.labelling.spans import LabelledTake, spans_of

_HERE = Path(__file__).parent
_MOST_TAKES = 200
_MOST_PROBLEMS = 20
_GOLDEN_ANGLE = 137.5  # neighbouring steps get hues that are far apart


def describe_scores(scores: Rows, takes: int) -> list[str]:
    """Sentences on the model's cross-validated scores, beside the clock's."""
    if not scores:
        return ["With one labelled take the accuracy cannot be cross-validated. Label a second to learn it."]
    shown = {(row["model"], row["metric"]): f"{row['value']:.3f} ({interval_of(row)})" for row in scores}
    sentences = [
        f"Cross-validated on {takes} labelled takes, the {title} is {shown['supervised', metric]}; "
        f"the clock, which sees no video, has {shown['clock', metric]}."
        for metric, title in [("accuracy", "accuracy"), ("f1@0.5", "F1@0.5")]
    ]
    return sentences + shortfalls(scores, "supervised")


def render_labels(
    model: Labeller,
    found: Sequence[LabelledTake],
    held_out: Sequence[HeldOut],
    said: list[str],
    problems: list[Problem],
) -> str:
    """Gives the page's HTML. `found` is in the order in which it is shown."""
    checked = []
    for each in held_out:
        seconds = each.take.length / model.rows_per_second
        sure = np.ones(each.take.length)
        true, guessed = (spans_of(labels, sure, model, seconds) for labels in (each.take.truth, each.model))
        accuracy = np.mean(each.model == each.take.truth)
        checked.append(
            {"take": each.take.name, "seconds": seconds, "true": true, "found": guessed, "accuracy": accuracy}
        )
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string((_HERE / "labels.html").read_text("utf-8")).render(
        style=(_HERE / "page.css").read_text("utf-8"),
        said=said,
        problems=problems[:_MOST_PROBLEMS],
        problem_count=len(problems),
        hues={step: round(number * _GOLDEN_ANGLE) % 360 for number, step in enumerate(model.steps)},
        found=found[:_MOST_TAKES],
        found_count=len(found),
        checked=sorted(checked, key=lambda each: each["accuracy"]),
    )
