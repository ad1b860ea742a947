"""The pages of timelines that `crossview label` and `crossview segment` write."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pipeline_lib.datasets.catalog import View, by_take
from pipeline_lib.evaluation.verdicts import shortfalls
from pipeline_lib.methods.labelling.supervised import HeldOut
from pipeline_lib.report.page.sources import Moment, Sources
from pipeline_lib.report.page.templates import MOST_TIMELINES, render
from pipeline_lib.report.summary import Rows, interval_of
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.progress import counted
from pipeline_lib.tasks.labelling.model import Labeller
from pipeline_lib.tasks.labelling.spans import LabelledTake, spans_of
from pipeline_lib.tasks.subactions.naming import Names

_MOST_PROBLEMS = 20
_FRAMES_OF_A_STEP = 6
_MOST_FRAMES = 600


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
    return render(
        "labels.html",
        model.steps,
        title="labels",
        said=said,
        problems=problems[:_MOST_PROBLEMS],
        problem_count=len(problems),
        found=found[:MOST_TIMELINES],
        found_count=len(found),
        checked=sorted(checked, key=lambda each: each["accuracy"]),
    )


def render_found_steps(segments: Rows, names: Names, spans: Rows, said: list[str], sources: Sources) -> str:
    """Gives the HTML of a page with each step's typical frames, and each take's `spans`."""
    of_step = defaultdict(list)
    for row in segments:
        of_step[row["activity"], row["step"]].append(row)
    views = by_take(sources.catalog.views)
    count = int(np.clip(_MOST_FRAMES // max(1, len(names)), 1, _FRAMES_OF_A_STEP))
    moments = {key: _typical_moments(of_step[key], views, count) for key in names}
    pictures = iter(sources.pictures([moment for own in moments.values() for moment in own]))
    steps = [
        {
            "activity": activity,
            "step": step,
            "label": label,
            "takes": counted(len({row["take"] for row in of_step[activity, step]}), "take"),
            "seconds": np.median([row["end_seconds"] - row["start_seconds"] for row in of_step[activity, step]]),
            "frames": [(moment, next(pictures)) for moment in moments[activity, step]],
        }
        for (activity, step), label in names.items()
    ]
    takes = [(take, list(own)) for take, own in itertools.groupby(spans, lambda span: span["take"])]
    return render(
        "found_steps.html",
        list(dict.fromkeys(names.values())),
        title="steps",
        several=len({activity for activity, _ in names}) > 1,
        said=said,
        steps=steps,
        takes=takes[:MOST_TIMELINES],
        take_count=len(takes),
    )


def _typical_moments(segments: Rows, views: Mapping[str, list[View]], count: int) -> list[Moment]:
    """The middles of a step's segments that are nearest its usual length, from one camera after another."""
    lengths = np.log([row["end_seconds"] - row["start_seconds"] for row in segments])
    typical = [segments[index] for index in np.argsort(np.abs(lengths - np.median(lengths)), kind="stable")[:count]]
    return [
        (row["take"], row["camera"] or own[number % len(own)].camera, (row["start_seconds"] + row["end_seconds"]) / 2)
        for number, row in enumerate(typical)
        if (own := views.get(row["take"]))
    ]
