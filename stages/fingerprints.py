"""A digest of the code that each stage imports.

DVC does not follow imports, and a workspace made from an installed package has no source folder to depend
on. So `index` writes these, and each stage depends on its own.
"""

import ast
import functools
import hashlib
from pathlib import Path

_PACKAGES = ("pipeline_lib", "stages")
_SOURCE_ROOT = Path(__file__).parent.parent

FINGERPRINTED = (
    "features", "patches", "rank", "caption", "embed_text", "embed_steps", "align", "train_grounding",
    "train_recognition", "train_prism", "train_subactions", "evaluate_grounding", "evaluate_recognition",
    "evaluate_ranking", "evaluate_retrieval", "evaluate_subactions", "train_labelling", "evaluate_labelling", "label",
    "report",
)  # fmt: skip


def fingerprint(stage: str) -> dict[str, str]:
    """By module name. Imports inside functions count too."""
    found, waiting = {}, [f"stages.{stage}"]
    while waiting:
        module = waiting.pop()
        if module not in found and (source := _source(module)) is not None:
            found[module] = hashlib.sha256(source + _page_files(module)).hexdigest()[:16]
            waiting += [module.rpartition(".")[0], *imported_names(source)]
    return dict(sorted(found.items()))


def _page_files(module: str) -> bytes:
    """The templates, styles and scripts that lie in a package."""
    paths = sorted(_SOURCE_ROOT.joinpath(*module.split(".")).glob("*.*"))
    return b"".join(path.read_bytes() for path in paths if path.suffix in (".html", ".css", ".js"))


@functools.cache
def _source(module: str) -> bytes | None:
    if module.partition(".")[0] not in _PACKAGES:
        return None
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    paths = (path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file())
    return next((path.read_bytes().replace(b"\r\n", b"\n") for path in paths), None)


@functools.cache
def imported_names(source: bytes) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
