"""Patterns such as `{split}/{take}/{camera}.mp4`, which say what each part of a video's path means."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from pipeline_lib.datasets.folder.tables import SPLITS
from pipeline_lib.datasets.names import loose_name
from pipeline_lib.runtime.errors import InputError

USUAL, ONE_TAKE = "{take}/{camera}", "{camera}"

_FIELDS = ("take", "camera", "split", "activity", "environment", "part")
_TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*)")
_LIKE_A_CAMERA = re.compile(
    r"(cam(era)?|view|gopro|kinect|realsense|webcam|ego|exo)([\W_].*|\d*|[a-z])"
    r"|(left|right|front|back|rear|top|side|overhead|head|wrist|north|south|east|west)([\W_]?(cam(era)?|view))?[\W_]?\d*",
    re.IGNORECASE,
)


class Pattern:
    """Without a suffix of its own, it takes files with any of the usual ones."""

    def __init__(self, text: str, suffixes: Collection[str]) -> None:
        self.text = text = unicodedata.normalize("NFC", text).replace("\\", "/").removeprefix("./")
        ending = re.search(r"\.(\w+|\*)$", text)
        seen: set[str] = set()
        expression = ""
        for token in _TOKEN.split(text[: ending.start()] if ending else text):
            if (name := token[1:-1]) in _FIELDS and token == f"{{{name}}}":
                expression += f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+)"
                seen.add(name)
            elif "{" in token or "}" in token:
                known = ", ".join(f"{{{field}}}" for field in _FIELDS)
                raise InputError("dataset.pattern", f"{token} in {text!r} is not known", f"Use {known}, * and **/.")
            else:
                expression += {"**/": "(?:[^/]+/)*", "*": "[^/]*"}.get(token, re.escape(token))
        if not seen & {"take", "camera"} or "{part}" in text.rpartition("/")[0]:
            remedy = "It needs {take} or {camera}, and may have {part} only in the file's name."
            raise InputError("dataset.pattern", f"{text!r} does not tell the views apart", remedy)
        self.is_any_file = bool(ending and ending[1] == "*")
        own = r"\.\w+" if self.is_any_file else "|".join(map(re.escape, [ending[0]] if ending else suffixes))
        self._expression = re.compile(f"{expression}(?i:{own})")
        folders = text.split("/")[:-1]
        depths = [number for number, name in enumerate(folders, 1) if "{take}" in name]
        self.take_depth = depths[0] if depths and "**" not in folders[: depths[0]] else None
        """How many of a path's folders lead to the take's own, if it has one."""

    def fields(self, path: str) -> dict[str, str] | None:
        """What a path says, as it is spelt on the disk; None if it does not fit."""
        found = self._expression.fullmatch(path) or self._expression.fullmatch(unicodedata.normalize("NFC", path))
        return found.groupdict() if found else None


def recognize(paths: Sequence[str]) -> str | None:
    """The pattern that a folder's media follow, if it is beyond doubt."""
    parts = [path.split("/") for path in paths]
    depths = {len(each) for each in parts}
    tops = {each[0].casefold() for each in parts if len(each) > 1}
    if tops and tops <= SPLITS.keys() and (3 in depths or len(tops) > 1):
        return "{split}/" + (USUAL if 3 in depths else "{take}")
    return USUAL if 2 in depths else ONE_TAKE if 1 in depths else None


def suggest(path: str) -> str:
    """A pattern that fits a deeply nested video."""
    *folders, name = path.split("/")
    last = "{camera}/{part}" if _LIKE_A_CAMERA.fullmatch(folders[-1]) else "{camera}"
    own = folders[: -last.count("{")]
    if not own and "part" in last:
        return "{camera}/{take}" + PurePosixPath(name).suffix
    above = ["{split}" if folder.casefold() in SPLITS else "*" for folder in own]
    return "/".join([*above, "{take}", last]) + PurePosixPath(name).suffix


def by_camera(paths: Sequence[str], calibrated: Collection[str]) -> str | None:
    """The pattern for `<folder>/<file>` paths whose folders look like cameras and not like takes."""
    pairs = [(folder, PurePosixPath(name).stem) for folder, _, name in (path.partition("/") for path in paths)]
    folders = {folder for folder, _ in pairs}
    known = set(map(loose_name, calibrated))
    if len(folders) < 2 or not all(_LIKE_A_CAMERA.fullmatch(each) or loose_name(each) in known for each in folders):
        return None
    names = ["{take}_{camera}", "{camera}_{take}", "{take}-{camera}", "{camera}-{take}", "{take}"]
    fitting = (f"{{camera}}/{name}" for name in names)
    return next(text for text in fitting if all(Pattern(f"{text}.*", ()).fields(path) for path in paths))
