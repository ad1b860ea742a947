"""Noticing a table whose unit of time cannot be right for its videos."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from pipeline_lib.datasets.annotations.recordings import SECONDS_IN
from pipeline_lib.datasets.catalog import Catalog, TypedTimes, by_take
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.video.probe import frame_rate

_FAR_PAST_THE_END = 2
_FITS = (0.1, 1.05)  # the share of a take that its steps reach
_TOO_SHORT_SECONDS = 0.75


def drop_steps_in_a_wrong_unit(root: Path, catalog: Catalog) -> None:
    """Leaves out all steps of such a table, with one problem that names the likely unit."""
    for times in catalog.typed_times:
        lengths = {take.take: take.seconds for take in catalog.takes}
        steps = by_take(step for step in times.steps if step.take in lengths)
        if not steps:
            continue
        reach = np.median([max(step.end_seconds for step in own) / lengths[take] for take, own in steps.items()])
        overrun = np.mean([step.end_seconds > lengths[take] for take, own in steps.items() for step in own])
        is_long = reach > _FAR_PAST_THE_END and overrun > 0.5
        if not (is_long or (times.unit == "auto" and reach < _FITS[1] / 60)):
            continue
        if not (likely := _likely_unit(root, times, float(reach), catalog)):
            continue
        durations = [step.end_seconds - step.start_seconds for step in times.steps]
        is_sure = is_long or np.median(durations) < _TOO_SHORT_SECONDS
        unit = "seconds" if times.unit == "auto" else times.unit
        times_over = float(f"{reach:.2g}")
        problem = f"as {unit}, its steps end at {times_over:g} times a take's length, so they are probably {likely}"
        remedy = f"Set dataset.steps.unit to {likely}" + ("." if is_long else ", or to seconds if that is right.")
        catalog.report(problem + ", and none is used" * bool(is_sure), remedy, path=times.path)
        if is_sure:
            dropped = set(map(id, times.steps))
            catalog.steps = [step for step in catalog.steps if id(step) not in dropped]


def _likely_unit(root: Path, times: TypedTimes, reach: float, catalog: Catalog) -> str | None:
    """The unit in which the steps reach furthest without passing the ends of their takes."""
    units = {name: seconds for name, seconds in SECONDS_IN.items() if name != "auto"}
    takes = {step.take for step in times.steps}
    view = next(view for view in catalog.views if view.take in takes)
    with suppress(InputError):  # features have no frames
        units["frames"] = 1 / frame_rate(root / view.path)
    reaches = {name: reach * seconds / times.seconds_per_unit for name, seconds in units.items()}
    fitting = {name: share for name, share in reaches.items() if _FITS[0] <= share <= _FITS[1]}
    return max(fitting, key=fitting.__getitem__, default=None)
