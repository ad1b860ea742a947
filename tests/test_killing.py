"""Killed at seeded random moments, or out of disk, the same command carries on and ends as an unbroken run does."""

import contextlib
import errno
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from pipeline_lib.methods.prism import update_ema
from pipeline_lib.runtime.workers import run_in_workers
from pipeline_lib.storage.store import Store
from pipeline_lib.tasks.prism.train import PrismWithTarget
from pipeline_lib.training.checkpoints import forget_finished, resumable
from pipeline_lib.training.loop import fit
from pipeline_lib.training.objective import LoopOptions
from pipeline_lib.training.settings import TrainingSettings
from tests.builders import prism
from tests.builders.feature_sets import feature_set, on_features
from tests.builders.interrupting import interrupt, stored, videos
from tests.builders.jobs import misbehave
from tests.builders.servers import ChatServer, completion
from tests.builders.workspace import Workspace


def test_extraction(tmp_path, tiny, run):
    root, random = videos(tmp_path / "root", 14, 150), np.random.default_rng(0)
    whole, broken = (Workspace(tmp_path / name, tiny, root) for name in ("whole", "broken"))
    run(whole, "simulate", "index", "features")
    for command, sign, whole_group in [
        (["dvc", "repro", "features"], signal.SIGKILL, False),
        (["dvc", "exp", "run", "features"], signal.SIGINT, True),
    ]:
        goal = stored(broken, "features", ".npz") + random.integers(1, 3)
        interrupt(
            broken, command, lambda: stored(broken, "features", ".npz") >= goal, sign, random, whole_group=whole_group
        )
    kept = stored(broken, "features", ".npz")
    assert f"{14 - kept} views to make, {kept} in the store" in broken.dvc("exp", "run", "features")[1]
    for path in whole.folder.glob("data/features/*/*.npz"):
        again = np.load(broken.folder / path.relative_to(whole.folder))["features"]
        np.testing.assert_allclose(again, np.load(path)["features"], rtol=2e-3, atol=1e-3)
    assert stored(broken, "patches", ".npz") == 14


def test_captioning(tmp_path, tiny):
    workspace, random = Workspace(tmp_path / "w", tiny, videos(tmp_path / "root", 3, 60)), np.random.default_rng(1)
    with ChatServer(lambda prompt, _: time.sleep(0.05) or completion(f"Reply {len(prompt)}.")) as server:
        changes = {"endpoint": server.endpoint, "max_model_clips": None, "leak_limit": 1}
        workspace.set(caption=changes, machine={"requests": 2})
        for command, sign in [(["dvc", "exp", "run"], signal.SIGKILL), (["dvc", "repro"], signal.SIGTERM)]:
            goal = len(server.requests) + random.integers(5, 12)
            interrupt(
                workspace, [*command, "caption"], lambda: len(server.requests) >= goal, sign, random, whole_group=True
            )
        workspace.dvc("repro", "caption")
    assert stored(workspace, "replies", ".json") == 48 <= len(server.requests) <= 48 + 2 * 3


def test_training(tmp_path, tiny, run):
    root, random, stage = feature_set(tmp_path / "root"), np.random.default_rng(2), "train_grounding@distilled"
    whole, broken = (on_features(tmp_path / name, tiny, root) for name in ("whole", "broken"))
    for workspace in (whole, broken):
        workspace.set(align={"enabled": False}, grounding={"regression": {"training": {"epochs": 30}}})
    run(whole, "simulate", "index", "features", "rank", "embed_steps", "align", stage)

    def written():
        with contextlib.suppress(FileNotFoundError):
            return {path.stat().st_mtime_ns for path in broken.folder.glob(".store/checkpoints/*/*.pt")}
        return set()

    for command, sign, whole_group in [
        (["dvc", "repro"], signal.SIGKILL, False),
        (["dvc", "exp", "run"], signal.SIGTERM, True),
    ]:
        seen = written()
        goal = len(seen) + random.integers(3, 7)
        interrupt(
            broken,
            [*command, stage],
            lambda: seen.update(written()) or len(seen) >= goal,
            sign,
            random,
            whole_group=whole_group,
        )
    assert int(re.search(r"carries on after epoch (\d+) of 30", broken.dvc("exp", "run", stage)[1])[1]) >= 4
    for name in ("models/grounding/distilled/weights.safetensors", "curves/grounding/distilled.csv"):
        assert (broken.folder / "data" / name).read_bytes() == (whole.folder / "data" / name).read_bytes()


def train_prism(store, key="key", fail_at=None):
    """Returns the weights, and how many batches it drew."""
    learner, settings = (
        PrismWithTarget(prism.model()),
        TrainingSettings(**vars(prism.SETTINGS.training) | {"epochs": 4, "min_updates": 0}),
    )
    learner.model.encoder.split.entry[0].p = 0.5
    objective, drawn = prism.objective(learner.model, prism.Clips(), learner, batches=8), []

    def after_update():
        update_ema(learner.target, learner.model.encoder, 0.9)
        drawn.append(None)
        if len(drawn) == fail_at:
            raise KeyboardInterrupt

    with resumable(store, lambda: key):
        fit("prism", learner, objective, objective.text_found, settings, 0, LoopOptions(after_update=after_update))
    return [each.tolist() for each in learner.state_dict().values()], len(drawn)


def test_a_checkpoint_has_the_target_encoder_and_serves_only_its_own_run(store, tmp_path):
    weights, _ = train_prism(Store(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        train_prism(store, fail_at=6)
    forget_finished(store)
    assert train_prism(store, "other settings") == (weights, 8)
    assert train_prism(store) == (weights, 4)
    assert train_prism(store) == (weights, 0)
    for path in store.root.glob("checkpoints/*/*.pt"):
        path.write_bytes(path.read_bytes()[:-999])
    assert train_prism(store) == (weights, 8)
    forget_finished(store)
    assert not list(store.root.glob("checkpoints/*/*"))


@pytest.mark.parametrize("seed", range(3))
def test_a_full_disk_ends_each_stage_in_one_sentence_and_costs_nothing_finished(tmp_path, tiny, run, monkeypatch, seed):
    """The disk fills at a random write, of which half is on it."""
    stage = ["features", "caption", "train_prism"][seed]
    whole, broken = (Workspace(tmp_path / name, tiny, videos(tmp_path / "root", 4, 16)) for name in ("whole", "broken"))
    stages, left = (
        ["index", "features", "caption", "embed_text", "train_prism"],
        [np.random.default_rng(seed).integers(2, 4)],
    )
    (tmp_path / "root/takes.csv").write_text("take,activity,split\n" + "".join(f"t{n},a{n},train\n" for n in range(4)))
    for workspace in (whole, broken):
        workspace.set(caption={"max_model_clips": 3}, machine={"batch_size": 1}, prism={"training": {"epochs": 4}})
    run(whole, *stages)
    run(broken, *stages[: stages.index(stage)])
    replace, link = Path.replace, os.link

    def filling(move):
        def move_or_fail(partial, path):
            left[0] -= ".store" in str(path)
            if left[0] < 0:
                os.truncate(partial, Path(partial).stat().st_size // 2)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            return move(partial, path)

        return move_or_fail

    with monkeypatch.context() as full, pytest.raises(SystemExit, match="No space left on device"):
        full.setattr(Path, "replace", filling(replace))
        full.setattr(os, "link", filling(link))
        run(broken, stage)
    assert not list(broken.folder.rglob("*.partial"))
    run(broken, *stages[stages.index(stage) :])
    for name in ("features/t3/cam.npz", "captions/captions.parquet", "models/prism/prism/weights.safetensors"):
        assert (broken.folder / "data" / name).read_bytes() == (whole.folder / "data" / name).read_bytes()


def test_a_full_disk_in_a_worker_is_not_blamed_on_its_video():

    with pytest.raises(OSError, match="No space"):
        list(run_in_workers(misbehave, ["full"], workers=1, stall_seconds=60))


def test_two_queued_experiments_fill_one_store_at_once(tmp_path, tiny):
    workspace = Workspace(tmp_path / "w", tiny, videos(tmp_path / "root", 6, 40))
    workspace.dvc("exp", "run", "--queue", "-S", "dataset.max_failed_share=0.1,0.2", "features")
    workspace.dvc("exp", "run", "--run-all", "--jobs", "2")
    assert workspace.run("dvc", "queue", "status").stdout.count("Success") == 2
    assert stored(workspace, "features", ".npz") == 6 and not stored(workspace, "features", ".partial")
    assert "0 views to make, 6 in the store" in workspace.dvc("repro", "features")[1]
