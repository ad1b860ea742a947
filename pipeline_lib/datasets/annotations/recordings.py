"""Which take and which video an annotation speaks of, and so where its times lie on the take's clock."""

import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from pipeline_lib.datasets.annotations.sheets import Sheet
from pipeline_lib.datasets.catalog import Catalog, Step, View, by_take
from pipeline_lib.datasets.names import NameFinder
from pipeline_lib.datasets.settings import StepSettings
from pipeline_lib.datasets.typed_tables import tidy
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import counted
from pipeline_lib.storage.media_paths import media_of
from pipeline_lib.video.probe import estimate_seconds, frame_rate

SECONDS_IN = {"auto": 1.0, "seconds": 1.0, "milliseconds": 0.001, "minutes": 60.0}


class Recordings:
    """Finds the take and the video that an editor's file speaks of."""

    def __init__(self, root: Path, catalog: Catalog, settings: StepSettings) -> None:
        self._root, self._settings = root, settings
        self._takes = NameFinder(take.take for take in catalog.takes)
        self._views = by_take(catalog.views)
        self._rates: dict[str, float] = {}
        self._by_name: dict[str, list[tuple[View, Path]]] = {}

    def unit_of(self, take: str) -> tuple[float, float]:
        """The seconds in a table's unit, and the take's second at which it counts 0. Frames are the first view's."""
        if self._settings.unit != "frames":
            return SECONDS_IN[self._settings.unit], 0
        view = self._views[take][0]
        return 1 / self._rate(view), view.offset_seconds

    def steps_of(self, sheet: Sheet, notes: list[tuple[str, str]]) -> list[Step]:
        """A sheet's spans, on its take's clock."""
        named = next(filter(None, (self._takes.find(name, name) for name in sheet.names if name)), None)
        matches = self._playing(sheet.media)
        own = [match for match in matches if match[0].take == named] or (matches if len(matches) == 1 else [])
        if named is None and not own:
            what = " or ".join(map(repr, filter(None, [*sheet.names[:1], sheet.media])))
            problem = f"no one take goes with {what}, so {counted(len(sheet.spans), 'step')} went unused"
            notes.append((problem, "Give the file, observation or task the take's name."))
            return []
        take = named or own[0][0].take
        view, shift = self._views[take][0], 0.0
        if own and own[0][0].take == take:
            view, file = own[0]
            files, span = media_of(Path(view.path))
            earlier = sum(estimate_seconds(self._root / each) for each in files[: files.index(file)])
            shift = view.offset_seconds + earlier - (span[0] if span else 0)
        elif sheet.media and any(each.offset_seconds for each in self._views[take]):
            problem = f"{sheet.media} is none of {take}'s videos, so its times count from the take's start"
            notes.append((problem, "If that video started at another time, give it its name in the data set."))
        rate = self._rate(view) if sheet.is_in_frames else 1
        if sheet.is_in_frames and not self._settings.frames_per_second:
            remedy = (
                "Label Studio counts 24 a second unless its frameRate is set. Give dataset.steps.frames_per_second."
            )
            notes.append((f"it counts frames, which are taken at the video's {rate:.4g} a second", remedy))
        if blank := sum(not tidy(span.label) for span in sheet.spans):
            notes.append((f"in {take}, {counted(blank, 'span')} without a label went unused", "Name each step."))
        return [
            Step(
                take=take,
                start_seconds=round(span.start / rate + shift, 6),
                end_seconds=round(span.end / rate + shift, 6),
                label=tidy(span.label),
                description=tidy(span.description or "") or None,
            )
            for span in sheet.spans
            if tidy(span.label)
        ]

    def _playing(self, address: str) -> list[tuple[View, Path]]:
        """The views, each with its file, whose paths end most like this address."""
        if not self._by_name:
            self._by_name = defaultdict(list)
            for view in (view for views in self._views.values() for view in views):
                for file in media_of(Path(view.path)).files:
                    self._by_name[_parts(file.as_posix())[-1]].append((view, file))
        parts = _parts(unquote(address))
        found = self._by_name.get(parts[-1]) or self._by_name.get(
            re.sub("^[0-9a-f]{8}-", "", parts[-1]), []
        )  # uploaded

        def shared(match: tuple[View, Path]) -> int:
            own = _parts(match[1].as_posix())
            return next((count for count in range(len(own), 1, -1) if own[-count:] == parts[-count:]), 1)

        most = max(map(shared, found), default=0)
        return [match for match in found if shared(match) == most]

    def _rate(self, view: View) -> float:
        if self._settings.frames_per_second:
            return self._settings.frames_per_second
        if view.rows_per_second:
            raise InputError(view.path, "features have no frames", "Give dataset.steps.frames_per_second.")
        if view.path not in self._rates:
            self._rates[view.path] = frame_rate(self._root / view.path)
        return self._rates[view.path]


def _parts(path: str) -> list[str]:
    return re.split(r"[/\\=]", tidy(path).casefold())
