"""Settings classes: limits on their fields, and reading them from parameters.

The limits are plain metadata, which pydantic enforces when `params.yaml` is loaded. So the classes themselves need
nothing outside the standard library, and can travel to a lean GPU worker.
"""

import dataclasses
import difflib
import json
import typing
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any, TypeVar

from pipeline_lib.runtime.errors import InputError

T = TypeVar("T")

_MOST_SHOWN = 5


def bounded(**limits: float) -> Any:
    """A required field with limits named as pydantic names them: `ge`, `gt`, `le`, `lt`, `min_length`."""
    return field(metadata=limits)


def load_yaml(path: Path) -> dict[str, Any]:
    """Reads a YAML mapping with ruamel.yaml, as DVC does. PyYAML would read `1e-4` as text."""
    from ruamel.yaml import YAML, YAMLError

    try:
        content = YAML(typ="safe").load(path.read_bytes())
    except FileNotFoundError as error:
        raise InputError(
            path, "there is no such file", "Run this in a workspace; `crossview init` makes one."
        ) from error
    except YAMLError as error:
        raise InputError(path, f"it is not valid YAML ({error})", "Mend that line.") from error
    if not isinstance(content, dict):
        raise InputError(path, "it holds no parameters", "Copy the file from a new `crossview init` workspace.")
    return content


def parse_section(kind: type[T], raw: Any, name: str, source: Path | str) -> T:
    """Checks raw parameters against a settings dataclass. Types are strict: `true` is no number, and `7` is no text."""
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    adapter = TypeAdapter(tuple[kind], config=ConfigDict(extra="forbid", strict=True, allow_inf_nan=False))  # type: ignore[valid-type]
    try:
        return adapter.validate_json(json.dumps([raw], default=str))[0]
    except ValidationError as error:
        faults: dict[str, str] = {}
        for fault in sorted(error.errors(), key=lambda fault: fault["type"] == "missing"):
            keys, described = _describe(kind, fault)
            faults.setdefault(".".join(filter(None, [name, *keys])), described)
        cause = "; ".join(f"{key} {described}".strip() for key, described in list(faults.items())[:_MOST_SHOWN])
        raise InputError(
            source, cause, "Correct it; the comments in a new workspace's params.yaml explain each key."
        ) from error


def _describe(kind: Any, fault: Mapping[str, Any]) -> tuple[list[str], str]:
    """Turns one of pydantic's faults into the parameter's keys and what is wrong with it."""
    keys: list[str] = []
    known: dict[str, Any] = {}
    for key in fault["loc"][1:]:
        if not dataclasses.is_dataclass(kind):
            break  # the rest names list positions and members of a union
        keys.append(key)
        known = typing.get_type_hints(kind)
        kind = known.get(key)
    if fault["type"] == "missing":
        return keys, "is missing" if len(keys) == len(fault["loc"]) - 1 else "has too few values"
    if fault["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        close = difflib.get_close_matches(keys[-1], known, n=1)
        return keys, "is not a parameter" + (f" (did you mean {close[0]}?)" if close else "")
    if fault["type"] == "value_error":
        return keys, f"is inconsistent: {fault['ctx']['error']}"
    hint = " (put it in quotes)" if fault["type"] == "string_type" and isinstance(fault["input"], int | float) else ""
    return keys, f"is {json.dumps(fault['input'])}, but {fault['msg'].removeprefix('Input ')}{hint}"
