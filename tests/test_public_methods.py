"""`methods` and `TakeDataset`, as a researcher uses them."""

import pkgutil
import re
import subprocess
import sys

import numpy as np
import pytest
from torch.utils.data import DataLoader

import pipeline_lib
from pipeline_lib import methods
from tests.builders.feature_sets import feature_set, on_features
from tests.builders.workspace import REPOSITORY


def test_the_methods_load_nothing_of_the_pipeline():
    names = [module.name for module in pkgutil.walk_packages(methods.__path__, "pipeline_lib.methods.")]
    code = f"import sys, {', '.join(names)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {f"pipeline_lib.methods.{name}" for name in ("curriculum", "prism", "ude", "crossfit")} < set(loaded)
    assert not {"dvc", "polars", "pydantic", "av", "transformers", "pipeline_lib.storage"} & set(loaded)


@pytest.fixture
def workspace(tmp_path, tiny, run):
    root = feature_set(tmp_path / "root")
    (root / "views.csv").write_text("take,camera,offset_seconds\nt3,a,2\nt3,b,-1\n")
    (root / "t4/b.npy").unlink()
    (root / "steps.csv").write_text(re.sub(r"\nt7,.*", "", (root / "steps.csv").read_text()))
    run(workspace := on_features(tmp_path / "w", tiny, root), "index", "features", "rank")
    return workspace


def test_the_data_set_aligns_views_labels_and_ranks(workspace, tmp_path):
    takes = pipeline_lib.TakeDataset(workspace.folder)
    item, files = takes[0], {name: np.load(tmp_path / f"root/t3/{name}.npy") for name in ("head", "a", "b")}
    rows = len(files["head"])
    assert (item.take, takes.cameras["t3"], item.is_ego.tolist()) == ("t3", ["head", "a", "b"], [True, False, False])
    for view, own in enumerate([files["head"], files["a"], files["b"][1:]]):
        np.testing.assert_allclose(item.features[item.valid[:, view], view], own, atol=2e-3)
    assert item.valid[[0, 2, rows]].tolist() == [[True, False, True], [True] * 3, [False, True, False]]
    assert item.ranks[[0, 2, rows]].tolist() == [[0, -1, 1], [0, 1, 2], [-1, 0, -1]]
    shown = np.array(["cut", "stir", "pour"])[files["head"][:, :3].argmax(axis=1)]
    assert np.mean(np.array(takes.labels)[item.labels[:rows]] == shown) > 0.9 and item.labels[rows] == -1
    assert not takes[1].valid[:, 2].any() and set(takes[4].labels.tolist()) == {-100}


def test_windows_cover_every_row_once_and_can_be_batched(workspace):
    whole, windows = (pipeline_lib.TakeDataset(workspace.folder, window_seconds=each) for each in (None, 8))
    [batch] = DataLoader(windows, batch_size=100)
    assert batch.features.shape == (len(windows), 8, 3, 6)
    np.testing.assert_array_equal(batch.features[batch.valid], np.concatenate([t.features[t.valid] for t in whole]))
    with pytest.raises(pipeline_lib.InputError, match="Choose from train, val"):
        pipeline_lib.TakeDataset(workspace.folder, "validation")


def test_the_example_learns(workspace):
    printed = workspace.run("python", REPOSITORY / "examples/own_model.py").stdout
    accuracy, control = map(float, re.findall(r"\d\.\d+", printed))
    assert accuracy > 0.9 > 0.5 > control
