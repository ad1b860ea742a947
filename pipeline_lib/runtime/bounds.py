"""Limits on the fields of settings classes.

The limits are plain metadata, which pydantic enforces when `params.yaml` is loaded. So the classes
themselves need nothing outside the standard library, and can travel to a lean GPU worker.
"""

from dataclasses import field
from typing import Any


def bounded(**limits: float) -> Any:
    """A required field with limits named as pydantic names them: `ge`, `gt`, `le`, `lt`, `min_length`."""
    return field(metadata=limits)
