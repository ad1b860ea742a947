"""EgoExoLearn's annotations for association, anticipation and skill."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.datasets.text_files import read_text
from pipeline_lib.datasets.typed_tables import read_typed_table
from pipeline_lib.runtime.errors import InputError

_FRAMES_PER_SECOND = 25
_SKILL_CLIP = re.compile(r"(\d+)_(\S+)_(\d+)_(\d+)")


@dataclass(frozen=True, order=True)
class Span:
    video: str
    start_seconds: float
    end_seconds: float


@dataclass(frozen=True)
class Association:
    query: Span
    choices: list[Span]
    answer: int
    from_ego: bool


@dataclass(frozen=True)
class Action:
    span: Span
    classes: list[int]


def read_associations(path: Path) -> list[Association]:
    def span(clip: dict) -> Span:
        return Span(str(clip["video_uid"]), float(clip["start_sec"]), float(clip["end_sec"]))

    try:
        items = []
        for item in json.loads(read_text(path)).values():
            keys = sorted(item["choices"], key=int)
            choices = [span(item["choices"][key]) for key in keys]
            answer = keys.index(str(item["answer"]))
            items.append(Association(span(item["query"]), choices, answer, int(item["types"]) == 1))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it is not a set of questions with a query, choices, an answer and types ({error!r})"
        raise InputError(path, cause, "Download it again.") from error
    return items


def read_valid_ids(path: Path) -> list[int]:
    """Reads the ids that are scored. A class is its id's position among them."""
    words = re.findall(r"[^\s,;\"]+", read_text(path))
    if not words or not all(word.isdecimal() for word in words):
        raise InputError(path, "it is not a list of ids, one on each line", "Download it again.")
    return list(map(int, words))


def read_actions(path: Path, kind: str, valid_ids: list[int]) -> list[Action]:
    """Reads the `verb` or `noun` classes of each action from a CSV file. The ready-made lists mostly include other
    splits.
    """
    actions = []
    for row in read_typed_table(path, ["video_id", "start", "end", kind]).rows:
        if not re.fullmatch(r"\[?[\d\s,]*\]?", row[kind]):
            raise row.fault(f"{kind} is {row[kind]!r}, which is not a list of ids", "Write it like [66, 93].")
        ids = map(int, re.findall(r"\d+", row[kind]))
        if classes := [valid_ids.index(each) for each in ids if each in valid_ids]:
            actions.append(Action(Span(row["video_id"], row.seconds("start"), row.seconds("end")), classes))
    return actions


def read_skill_pairs(path: Path) -> list[tuple[Span, Span]]:
    """Reads pairs of clips, with the better execution first."""
    pairs = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        clips = [_SKILL_CLIP.fullmatch(word) for word in re.findall(r"[^\s,;\"]+", line)]
        spans = [Span(clip[2], *(int(n) / _FRAMES_PER_SECOND for n in (clip[3], clip[4]))) for clip in clips if clip]
        if len(spans) == len(clips) == 2:
            pairs.append((spans[0], spans[1]))
        elif clips:
            remedy = "Write two ids like <action>_<video>_<first frame>_<last frame>."
            raise InputError(path, f"line {number} is not a pair of clips", remedy)
    if not pairs:
        raise InputError(path, "it holds no pair of clips", "Download it again.")
    return pairs
