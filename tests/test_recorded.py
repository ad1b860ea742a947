"""Every model's seeded losses and predictions at a tiny size, against those in `earlier/recorded.json`.

A change that is meant to move them records them anew: CROSSVIEW_RECORD=1 pytest tests/test_recorded.py
"""

import json
import os

import numpy as np
import polars as pl
import pytest

from tests.builders.feature_sets import feature_set
from tests.builders.releases import EARLIER, released
from tests.builders.workspace import Workspace

RECORDED = EARLIER / "recorded.json"
MODELS = {
    "labelling": ["clock", "linear", "supervised", "self_trained", "distilled"],
    "grounding": ["plain", "distilled", "dense", "dense_distilled"],
    "recognition": ["plain", "vi_encoder", "ranked", "context"],
    "subactions": ["crossfit", "crossfit_single", "cte", "ude", "asot"],
}
CASES = {
    "defaults": {},
    "options": {
        "features": {"rows_per_second": 2},
        "dataset": {"split": {"cross_validate_below": 20}},
        "labelling": {"network": True},
        "align": {"context": True, "input": "vi_encoder"},
        "grounding": {
            "windows": {"whole_share": 0.5},
            "regression": {"positions": 16, "span_head": "linear", "encoder_output": "mean", "position_offset": 4},
            "dense": {"distraction": 1.5},
        },
        "curriculum": {"stop_at": "best_exo", "worst_source": "second_worst", "step_chosen_by": "ego"}
        | {"lone_step": "outside", "repeat_worse_views": True, "head": "linear", "phases": 2},
        "prism": {"network": {"decomposed": False}},
        "subactions": {
            "crossfit": {"decoding": "transport"},
            "ude": {"groups": 128, "position_share": None, "contrast_weight": 1.0}
            | {"skip_dropout": 0.0, "training": {"learning_rate": 1e-3}},
        },
    },
}
PREDICTED = ("predicted_start", "predicted_end", "place", "accuracy", "mof")


def numbers(data):
    """By file and column."""
    tables = {path: pl.read_csv(path).drop("epoch", "held_out") for path in data.glob("curves/**/*.csv")}
    for path in data.glob("predictions/*/*.parquet"):
        tables[path] = pl.read_parquet(path).select(pl.selectors.by_name(PREDICTED, require_all=False))
    return {
        f"{path.relative_to(data).with_suffix('').as_posix()}: {column.name}": [float(f"{v:.5g}") for v in values]
        for path, table in sorted(tables.items())
        for column in table
        if (values := column.drop_nulls().to_list())
    }


@pytest.mark.parametrize("case", CASES)
def test_seeded_losses_and_predictions_are_the_recorded_ones(tmp_path, tiny, run, case):
    root, orders = feature_set(tmp_path / "root", cameras=("head", "a", "b", "c")), {0: "abc", 8: "cab", 14: "bca"}
    lines = [f"t{t},{s},{camera},{own.index(camera)}" for t in range(8) for s, own in orders.items() for camera in own]
    (root / "ranks.csv").write_text("\n".join(["take,second,camera,rank", *lines]))
    workspace = Workspace(tmp_path / "w", tiny, root)
    workspace.set(
        dataset={"features": {"rows_per_second": 1}, "ego_camera": "head", "ranking_table": "ranks.csv"},
        text={"encoder": str(released("30b0fc4", tmp_path / "old").folder / "pretrained/bert")},
        models={"grounding": {"dense_distilled": True}},
        curriculum={"phases": 2},
    )
    workspace.set(**CASES[case])
    run(workspace, "simulate", "index", "features", "rank", "embed_steps", "align")
    run(workspace, "caption", "embed_text", "train_prism", "train_prism@prism_direct", "evaluate_retrieval")
    for task, models in MODELS.items():
        run(workspace, *(f"train_{task}@{model}" for model in models), f"evaluate_{task}")

    found, recorded = numbers(workspace.folder / "data"), json.loads(RECORDED.read_text())
    if os.environ.get("CROSSVIEW_RECORD"):
        RECORDED.write_text(
            json.dumps(recorded | {case: found}, indent=1).replace("\n   ", "").replace("\n  ]", "]") + "\n"
        )
        return
    for name, expected in recorded[case].items():
        same = np.isclose(found[name], expected, rtol=2e-3, atol=1e-4)
        # On another processor, rounding may tip a close choice between two answers.
        assert same.all() if name.startswith("curves") else same.mean() >= 0.85, name
