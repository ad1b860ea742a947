"""Naming the steps that were found: the small table that a user fills in, and the steps that follow from it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.names import NameFinder
from pipeline_lib.datasets.typed_tables import read_typed_table
from pipeline_lib.runtime.errors import InputError

NAME_COLUMNS = ("activity", "step", "label")

Names = dict[tuple[str, int], str]
"""By activity and step. An empty name stands for no step."""


def first_names(segments: Sequence[dict[str, Any]]) -> Names:
    """Names each step by its number, and where there are several activities also by its own."""
    steps = sorted({(row["activity"], row["step"]) for row in segments})
    several = len({activity for activity, _ in steps}) > 1
    return {(activity, step): f"{activity}: " * several + f"step {step}" for activity, step in steps}


def read_names(path: Path) -> Names:
    """Reads a table of names. Each step has one line."""
    names = Names()
    for row in read_typed_table(path, NAME_COLUMNS).rows:
        if not (number := re.fullmatch(r"(\d{1,9})([.,]0+)?", row["step"])):
            raise row.fault(f"the step {row['step']!r} is not one of the steps' numbers", "Change only the labels.")
        step = int(number[1])
        if names.setdefault((row["activity"], step), row["label"]) != row["label"]:
            raise row.fault(f"step {step} already has another name", "Keep one line for each step.")
    return names


def names_for(wanted: Names, given: Names, path: Path) -> Names:
    """The `given` names, from `path`, of the steps in `wanted`. Where both have one activity, its name may differ."""
    activities = {activity for activity, _ in given}
    is_one = len(activities) == len({activity for activity, _ in wanted}) == 1
    finder = NameFinder(activities)
    found = {}
    for activity, step in wanted:
        key = (min(activities) if is_one else finder.find(activity, path) or activity, step)
        if key not in given:
            remedy = "Add one. Leave its label empty if that is no step."
            raise InputError(path, f"it has no line for step {step} of {activity!r}", remedy)
        found[activity, step] = given[key]
    return found


def named_steps(segments: Sequence[dict[str, Any]], names: Names) -> list[dict[str, Any]]:
    """The segments as lines of a `steps.csv`. Neighbours of one name become one.

    Where each of a take's cameras has segments of its own, the first one's stand for the take.
    """
    camera_of: dict[str, str | None] = {}
    steps: list[dict[str, Any]] = []
    for row in segments:
        label = names[row["activity"], row["step"]]
        if camera_of.setdefault(row["take"], row["camera"]) != row["camera"] or not label:
            continue
        if steps and (steps[-1]["take"], steps[-1]["end"], steps[-1]["label"]) == (
            row["take"],
            row["start_seconds"],
            label,
        ):
            steps[-1]["end"] = row["end_seconds"]
        else:
            steps.append(
                {"take": row["take"], "start": row["start_seconds"], "end": row["end_seconds"], "label": label}
            )
    return steps
