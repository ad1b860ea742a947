"""Putting the page together."""

import base64
import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from pipeline_lib.datasets.scenes import load_scenes
from pipeline_lib.datasets.settings import PoseSettings
from pipeline_lib.geometry.scene import Scene
from pipeline_lib.report.page import charts, examples
from pipeline_lib.report.page.grids import score_grids
from pipeline_lib.report.page.sources import Sources, shortened
from pipeline_lib.report.page.takes import chosen_takes, take_data
from pipeline_lib.report.summary import Rows

_HERE = Path(__file__).parent
_PROBLEMS_OF_A_STAGE = 20
_MOST_ACTIVITIES = 30


def render_page(
    sources: Sources,
    scores: Rows,
    problems: Rows,
    poses: PoseSettings,
    hand_distance: float,
    beaten: list[str],
    notes: list[str],
    *,
    is_simulated: bool,
) -> str:
    """Gives the report's HTML."""
    catalog = sources.catalog
    takes = chosen_takes(sources.catalog)
    scenes = load_scenes(sources.root, replace(catalog, takes=takes), poses, sources.machine, sources.store).by_take
    content = {
        "takes": [take_data(sources, take, scenes.get(take.take, Scene()), hand_distance) for take in takes],
        "captions": examples.caption_examples(sources),
        "retrievals": examples.retrieval_examples(sources),
        "attributions": examples.attribution_examples(sources),
        "curves": charts.loss_curves(sources),
        "similarities": charts.similarity_maps(sources),
        "trajectories": charts.trajectories(sources),
    }
    problems = problems + [{"stage": "report"} | vars(problem) for problem in sources.problems]
    met = Counter[str]()
    shown = [row for row in problems if met.update([row["stage"]]) or met[row["stage"]] <= _PROBLEMS_OF_A_STAGE]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["short"] = shortened
    template, style, script = ((_HERE / name).read_text("utf-8") for name in ("page.html", "page.css", "viewer.js"))
    return environment.from_string(template).render(
        content,
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        beaten=beaten,
        notes=notes,
        is_simulated=is_simulated,
        holdings=_holdings(sources),
        problems=shown,
        problem_count=len(problems),
        grids=score_grids(scores),
    )


def _holdings(sources: Sources) -> dict[str, Any]:
    """Counts the data set's takes, views and steps for the page."""
    catalog = sources.catalog
    splits = Counter(take.split for take in catalog.takes)
    counts = Counter((take.activity or "not named", take.split) for take in catalog.takes)
    activities = Counter(take.activity or "not named" for take in catalog.takes)
    return {
        "figures": {
            "takes": f"{len(catalog.takes):,}",
            "views": f"{len(catalog.views):,}",
            "ego views": f"{sum(view.is_ego for view in catalog.views):,}",
            "video hours": f"{sum(view.seconds for view in catalog.views) / 3600:,.2f}",
            "labelled steps": f"{len(catalog.steps):,}",
            "environments": len({take.environment for take in catalog.takes} - {None}),
        },
        "takes": len(catalog.takes),
        "splits": list(splits),
        "activities": {name: [counts[name, s] for s in splits] for name, _ in activities.most_common(_MOST_ACTIVITIES)},
        "more_activities": max(0, len(activities) - _MOST_ACTIVITIES),
    }
