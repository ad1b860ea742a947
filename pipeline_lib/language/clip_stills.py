"""Which clips the model captions, and the frames that it sees of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pipeline_lib.datasets.catalog import View
from pipeline_lib.datasets.splits import lot
from pipeline_lib.language.clips import Clip
from pipeline_lib.language.settings import CaptionSettings
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log, progress
from pipeline_lib.runtime.workers import Done, Failed, run_in_workers
from pipeline_lib.storage.store import Store
from pipeline_lib.video.stills import StillsOrder, order_of, take_stills


def order_stills(clips: Sequence[Clip], settings: CaptionSettings, store: Store) -> dict[int, StillsOrder]:
    """For the model's clips, by their position. Those with no other text go first, and the rest by lot."""
    filmed = [number for number, clip in enumerate(clips) if not clip.view.rows_per_second]
    filmed.sort(key=lambda number: (clips[number].invariant is not None, lot(_name(clips[number]), "caption")))
    return {number: _order(clips[number], settings, store) for number in sorted(filmed[: settings.max_model_clips])}


def _by_video(wanted: Iterable[tuple[View, StillsOrder]]) -> defaultdict[str, list[StillsOrder]]:
    """The orders that the store has not filled, by the video's path."""
    orders = defaultdict[str, list[StillsOrder]](list)
    for view, order in wanted:
        if order not in orders[view.path] and not order.store.holds(order.path):
            orders[view.path].append(order)
    return orders


def fetch_stills(root: Path, wanted: Sequence[tuple[View, StillsOrder]], machine: MachineSettings) -> list[Problem]:
    """Decodes only the videos whose stills extraction has not picked up."""
    missing = {path: orders for path, orders in _by_video(wanted).items() if orders}
    if missing:
        log.debug("Decoding %s for stills.", counted(len(missing), "video"))
    views, paths, problems = {view.path: view for view, _ in wanted}, list(missing), []
    jobs = [(root / path, orders) for path, orders in missing.items()]
    events = run_in_workers(take_stills, jobs, workers=machine.worker_count, stall_seconds=machine.stall_seconds)
    with progress("Decoding frames", len(jobs)) as advance:
        for index, item in events:
            if isinstance(item, Failed):
                view = views[paths[index]]
                where = {"take": view.take, "camera": view.camera, "path": view.path}
                problems.append(Problem(**where, problem=item.cause, remedy=item.remedy))
            advance(isinstance(item, Done | Failed))
    return sorted(problems, key=str)


def _name(clip: Clip) -> str:
    return f"{clip.view.take}/{clip.view.camera}/{clip.start_seconds}"


def _order(clip: Clip, settings: CaptionSettings, store: Store) -> StillsOrder:
    start = max(0.0, clip.start_seconds - clip.view.offset_seconds - settings.margin_seconds)
    end = min(clip.view.seconds, clip.end_seconds - clip.view.offset_seconds + settings.margin_seconds)
    instants = [start + (number + 0.5) / settings.frames * (end - start) for number in range(settings.frames)]
    return order_of(store, clip.view.path, clip.view.digest, instants, settings.frame_side)
