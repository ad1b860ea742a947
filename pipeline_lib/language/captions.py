"""Two captions for every clip: from the model up to a cap, and from annotations and metadata beyond it."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.splits import lot
from pipeline_lib.language.clip_frames import ClipFramesJob, fetch_clip_frames
from pipeline_lib.language.clips import Clip
from pipeline_lib.language.settings import CaptionSettings
from pipeline_lib.runtime.errors import Problem
from pipeline_lib.runtime.hub import ModelFiles, locate_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log, progress
from pipeline_lib.runtime.workers import Failed, run_in_workers
from pipeline_lib.storage.store import Store, code_version, key_of
from pipeline_lib.video.sampling import SAMPLING_CODE

_CODE = (*SAMPLING_CODE, "pipeline_lib.language.captioner", "pipeline_lib.language.clip_frames")
_NOT_IN_THE_KEY = dict.fromkeys(["model", "max_model_clips", "window_seconds"])


def write_captions(
    root: Path, clips: list[Clip], settings: CaptionSettings, machine: MachineSettings, store: Store, models_base: Path
) -> tuple[list[dict[str, Any]], list[Problem]]:
    """Rows of the captions table. With no cap, a clip that the model failed on is left out, not filled in."""
    filmed = [number for number, clip in enumerate(clips) if not clip.view.rows_per_second]
    # Clips with no other text go first; the rest by lot, so that a new take displaces few.
    filmed.sort(key=lambda number: (clips[number].invariant is not None, lot(_name(clips[number]), "caption")))
    keys, problems = {}, []
    if chosen := filmed[: settings.max_model_clips]:
        files = locate_model(settings.model, models_base)
        recipe = key_of(files.revision, asdict(settings) | _NOT_IN_THE_KEY, code_version(*_CODE))
        keys = {number: key_of(clips[number].view.digest, _own_span(clips[number]), recipe) for number in chosen}
        missing = {key: clips[number] for number, key in keys.items() if store.get_json("captions", key) is None}
        log.info(
            "Captions: %s for the model, %d in the store.", counted(len(missing), "clip"), len(keys) - len(missing)
        )
        if missing:
            problems += _ask_model(root, missing, files, settings, machine, store)
    if clips and not filmed and settings.max_model_clips != 0:
        problem = "the data set has features but no video, so the model captioned nothing"
        problems.append(Problem(problem=problem, remedy="Set caption.max_model_clips to 0, or add the videos."))

    rows = []
    for number, clip in enumerate(clips):
        texts = {"invariant": clip.invariant, "variant": clip.variant, "source": clip.source}
        reply = store.get_json("captions", keys[number]) if number in keys else None
        if reply and reply["invariant"] and reply["variant"]:
            texts = reply | {"source": "model"}
        elif not clip.invariant or settings.max_model_clips is None:
            continue
        span = {"start_seconds": clip.start_seconds, "end_seconds": clip.end_seconds}
        rows.append({"take": clip.view.take, "camera": clip.view.camera, **span, **texts})
    if unanswered := len(keys) - sum(row["source"] == "model" for row in rows):
        problem = f"the model gave no usable reply for {counted(unanswered, 'clip')}"
        problems.append(Problem(problem=problem, remedy="Check their videos, and the prompts under caption."))
    if len(rows) < len(clips):
        problem = f"{counted(len(clips) - len(rows), 'clip')} got no caption"
        problems.append(Problem(problem=problem, remedy="Raise caption.max_model_clips, or label the takes."))
    return rows, problems


def _name(clip: Clip) -> str:
    return f"{clip.view.take}/{clip.view.camera}/{clip.start_seconds}"


def _own_span(clip: Clip) -> tuple[float, float]:
    return clip.start_seconds - clip.view.offset_seconds, clip.end_seconds - clip.view.offset_seconds


def _ask_model(
    root: Path,
    clips: dict[str, Clip],
    files: ModelFiles,
    settings: CaptionSettings,
    machine: MachineSettings,
    store: Store,
) -> list[Problem]:
    """Stores each reply as it arrives."""
    from pipeline_lib.language.captioner import Captioner
    from pipeline_lib.runtime.devices import choose_device

    captioner = Captioner(files, choose_device(machine.device), settings.max_new_tokens)
    by_video = defaultdict(list)
    for key, clip in clips.items():
        by_video[clip.view.path].append(key)
    groups = list(by_video.values())
    jobs = [
        ClipFramesJob(root / path, [_own_span(clips[key]) for key in keys], settings.frames, settings.frame_side)
        for path, keys in by_video.items()
    ]
    prompts, problems = {"invariant": settings.invariant_prompt, "variant": settings.variant_prompt}, []
    with progress("Captioning", len(clips)) as advance:
        for index, item in run_in_workers(
            fetch_clip_frames, jobs, workers=machine.worker_count, stall_seconds=machine.stall_seconds
        ):
            if isinstance(item, Failed):
                view = clips[groups[index][0]].view
                problems.append(
                    Problem(take=view.take, camera=view.camera, path=view.path, problem=item.cause, remedy=item.remedy)
                )
            elif isinstance(item, tuple):
                reply = {kind: captioner.describe(item[1], prompt) for kind, prompt in prompts.items()}
                store.put_json("captions", groups[index][item[0]], reply)
                advance(1)
    return sorted(problems, key=str)
