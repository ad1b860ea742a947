"""Two captions for every clip: from the model up to a cap, and from annotations and metadata beyond it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline_lib.language import asking
from pipeline_lib.language.clip_stills import fetch_stills, order_stills
from pipeline_lib.language.clips import Clip
from pipeline_lib.language.interviews import Interview
from pipeline_lib.language.settings import CaptionSettings
from pipeline_lib.runtime.errors import InputError, Problem
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log
from pipeline_lib.storage.schemas import REPLIES
from pipeline_lib.storage.store import Store, is_key
from pipeline_lib.storage.tables import read_rows


@dataclass(frozen=True)
class Captioned:
    captions: list[dict[str, Any]]
    replies: list[dict[str, Any]]
    """All that the model said, usable or not."""

    problems: list[Problem]


def write_captions(
    root: Path, clips: list[Clip], settings: CaptionSettings, machine: MachineSettings, store: Store, models_base: Path
) -> Captioned:
    """With no cap, a clip that the model failed on is left out, not filled in."""
    orders = order_stills(clips, settings, store)
    interviews = {number: Interview(clips[number], order, settings) for number, order in orders.items()}
    asker, problems = asking.Asker(settings, store, models_base, settings.frames), []
    for attempt in range(1 + settings.leak_retries):
        problems += _ask(root, list(interviews.values()), attempt, asker, machine)
        _say_leak_rate([each for each in interviews.values() if each.is_complete], attempt)

    rows = []
    for number, clip in enumerate(clips):
        if (interview := interviews.get(number)) and interview.is_complete:
            leaks = {f"{kind}_leak": leak.share for kind, leak in interview.leaks.items()}
            rows.append(clip.place | interview.captions | leaks | {"source": "model", "leaks": bool(interview.leaking)})
        elif clip.invariant and settings.max_model_clips is not None:
            rows.append(clip.place | {"invariant": clip.invariant, "variant": clip.variant, "source": clip.source})

    def report(count: int, problem: str, remedy: str) -> None:
        if count:
            problems.append(Problem(problem=problem.format(counted(count, "clip")), remedy=remedy))

    if not orders and settings.max_model_clips != 0:
        problem = "the data set has features but no video, so the model captioned none of its {}"
        report(len(clips), problem, "Set caption.max_model_clips to 0, or add the videos.")
    unusable = sum(not each.is_complete for each in interviews.values())
    report(unusable, "the model gave no usable reply for {}", "See data/captions/replies.parquet, and the prompts.")
    flagged = sum(bool(row.get("leaks")) for row in rows)
    remedy = "Use a larger caption.model, or set prism.clips.skip_leaks to true."
    report(flagged, "one caption leaks into the other in {}, flagged in the column `leaks`", remedy)
    report(len(clips) - len(rows), "{} got no caption", "Raise caption.max_model_clips, or label the takes.")
    return Captioned(rows, [reply for each in interviews.values() for reply in each.replies], problems)


def refill_replies(store: Store, path: Path) -> int:
    """Gives the store the replies in a table that it lacks, as after `dvc pull`. Returns how many."""
    added = 0
    with contextlib.suppress(InputError):  # there is no such output yet
        for row in read_rows(path, REPLIES):
            if is_key(row["key"]) and not store.path(asking.KIND, row["key"], ".json").exists():
                store.put_json(asking.KIND, row["key"], {"text": row["text"], "refused": row["refused"]})
                added += 1
    return added


def _ask(
    root: Path, interviews: list[Interview], attempt: int, asker: asking.Asker, machine: MachineSettings
) -> list[Problem]:
    asked = [(each, *pair) for each in interviews for pair in each.questions(attempt, asker).items()]
    missing = {question.key: (each, question) for each, _, question in asked if asker.reply(question.key) is None}
    if asked:
        log.info("Captions: %d replies to write, %d in the store.", len(missing), len(asked) - len(missing))
    problems = fetch_stills(root, [(each.clip.view, each.stills) for each, _ in missing.values()], machine)
    questions = [question for each, question in missing.values() if each.stills.path.exists()]
    failures = asker.ask(questions, machine, "Captioning")
    if failures and len(failures) == len(asked) and attempt == 0:
        cause = f"no request got a reply: {next(iter(failures.values()))}"
        raise InputError(str(asker.settings.endpoint), cause, "Check that the model takes this many images.")
    for each, asked_for, question in asked:
        if reply := asker.reply(question.key):
            each.hear(asked_for, attempt, question.key, reply)
        elif question.key in failures:
            view, problem = each.clip.view, f"no reply at {each.clip.start_seconds:g} s: {failures[question.key]}"
            remedy = "`dvc repro --force --single-item caption` asks again for only these."
            problems.append(Problem(take=view.take, camera=view.camera, problem=problem, remedy=remedy))
    return problems


def _say_leak_rate(interviews: list[Interview], attempt: int) -> None:
    if leaking := [each.leaking for each in interviews]:
        log.info(
            "Of %s, %s: the setting leaks into %d invariant captions, and the action into %d variant ones.",
            counted(len(leaking), "clip"),
            f"after retry {attempt}" if attempt else "at first",
            *(sum(kind in kinds for kinds in leaking) for kind in ("invariant", "variant")),
        )
