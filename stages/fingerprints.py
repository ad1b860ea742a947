"""A digest of the code that each stage imports, without its comments and docstrings.

DVC does not follow imports, and a workspace made from an installed package has no source folder to depend on. So
`index` writes these, and each stage depends on its own.
"""

import ast
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

from pipeline_lib.runtime.digests import code_digest

_PACKAGES = ("pipeline_lib", "stages")
_SOURCE_ROOT = Path(__file__).parent.parent
_DRAWING = ("pipeline_lib.simulation", "pipeline_lib.geometry.poses", "pipeline_lib.video.writing")

FINGERPRINTED = (
    "features", "patches", "rank", "caption", "embed_text", "embed_steps", "align", "train_grounding",
    "train_recognition", "train_prism", "train_subactions", "evaluate_grounding", "evaluate_recognition",
    "evaluate_ranking", "evaluate_retrieval", "evaluate_subactions", "train_labelling", "evaluate_labelling", "label",
    "report",
)  # fmt: skip


def fingerprint(stage: str) -> dict[str, str]:
    """A digest for each module that a stage imports, however indirectly. Imports inside functions count too."""
    found = {}
    waiting = [f"stages.{stage}"]
    while waiting:
        module = waiting.pop()
        if module not in found and (source := _source(module)) is not None:
            found[module] = _digest(module, source)
            waiting += [module.rpartition(".")[0], *imported_names(source)]
    return dict(sorted(found.items()))


def simulator_fingerprint() -> dict[str, str]:
    """The part of `simulate`'s fingerprint that decides what the demo looks like."""
    return {module: digest for module, digest in fingerprint("simulate").items() if module.startswith(_DRAWING)}


@functools.cache
def imported_names(source: bytes) -> list[str]:
    """The dotted names that this source imports when it runs. Some are modules, and some are names within them."""
    return list(_imports(ast.parse(source)))


def _imports(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom(module=str(module)):
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
        case ast.Call(ast.Attribute(attr="import_module"), [ast.JoinedStr([ast.Constant(str(package)), *_])]):
            # import_module(f"package.{name}") may load any of the package's modules.
            yield from (package + path.stem for path in _SOURCE_ROOT.joinpath(*package.split(".")).glob("*.py"))
    for child in ast.iter_child_nodes(node):
        yield from _imports(child)


@functools.cache
def _digest(module: str, source: bytes) -> str:
    """Of a module's code; and for a package, also of the templates, styles and scripts that lie in it."""
    paths = sorted(_SOURCE_ROOT.joinpath(*module.split(".")).glob("*.*"))
    pages = b"".join(path.read_bytes() for path in paths if path.suffix in (".html", ".css", ".js"))
    return code_digest(source) + (hashlib.sha256(pages.replace(b"\r\n", b"\n")).hexdigest()[:8] if pages else "")


@functools.cache
def _source(module: str) -> bytes | None:
    """The text of one of our own modules, or None for any other name."""
    if module.partition(".")[0] not in _PACKAGES:
        return None
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    return next((path.read_bytes() for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
