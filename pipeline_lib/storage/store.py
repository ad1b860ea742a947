"""Costly work, kept per item outside DVC's outputs, so that it survives crashes and experiments."""

import ast
import functools
import hashlib
import importlib.util
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def key_of(*parts: Any) -> str:
    """A key from anything that JSON can hold. Give it the content, model revision, settings and code."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@functools.cache
def code_version(*modules: str) -> str:
    """A digest of what these modules do. Their comments, docstrings and layout do not count."""
    sources = []
    for module in modules:
        spec = importlib.util.find_spec(module)
        assert spec and spec.origin, module
        tree = ast.parse(Path(spec.origin).read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        sources.append(ast.unparse(tree))
    return key_of(sources)


@dataclass(frozen=True)
class Store:
    root: Path

    def path(self, kind: str, key: str, suffix: str) -> Path:
        return self.root / kind / key[:2] / f"{key}{suffix}"

    @contextmanager
    def adding(self, path: Path) -> Iterator[Path]:
        """Yields a temporary name to write to. If another process adds `path` first, its item stays."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            yield partial
            try:
                os.link(partial, path)
            except OSError:  # it exists, or this file system has no links
                if not path.exists():
                    partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def get_json(self, kind: str, key: str) -> Any:
        """The item, or None. A damaged one is removed, so that it is made again."""
        path = self.path(kind, key, ".json")
        try:
            return json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            path.unlink(missing_ok=True)
            return None

    def put_json(self, kind: str, key: str, item: Any) -> None:
        with self.adding(self.path(kind, key, ".json")) as partial:
            partial.write_text(json.dumps(item), encoding="utf-8")

    def free_bytes(self) -> int:
        self.root.mkdir(parents=True, exist_ok=True)
        return shutil.disk_usage(self.root).free
