"""Filling in the pages' templates. Users' text is escaped in all of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from pipeline_lib.report.page.sources import shortened

FOLDER = Path(__file__).parent
MOST_TIMELINES = 200

_GOLDEN_ANGLE = 137.5  # neighbouring steps get hues that are far apart


def render(template: str, labels: Sequence[str], **values: Any) -> str:
    """Fills in a page, on which each of the labels has a hue."""
    loader = jinja2.FileSystemLoader(FOLDER)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["short"] = shortened
    hues = {label: round(number * _GOLDEN_ANGLE) % 360 for number, label in enumerate(labels)}
    return environment.get_template(template).render(
        style=(FOLDER / "page.css").read_text("utf-8"), hues=hues, **values
    )
