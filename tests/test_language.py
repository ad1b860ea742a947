import shutil

import numpy as np
import pytest
import torch

from pipeline_lib.datasets.catalog import Narration
from pipeline_lib.language.captioner import Captioner
from pipeline_lib.language.captions import write_captions
from pipeline_lib.language.clip_frames import ClipFramesJob, fetch_clip_frames
from pipeline_lib.language.clips import list_clips
from pipeline_lib.language.text_encoder import TextEncoder
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import locate_model
from tests.builders.reading import read
from tests.builders.settings import MACHINE, params
from tests.builders.videos import number_of, numbered_frame, write_numbered

CPU = torch.device("cpu")


@pytest.fixture
def catalog(tmp_path):
    for number, name in enumerate(["stepped/head", "stepped/late", "narrated/a", "bare/a", "named/a"]):
        write_numbered(tmp_path / f"{name}.mp4", 16, 1, first=100 * number)
    (tmp_path / "takes.csv").write_text("take,activity,environment,ego_camera\nstepped,,lab,head\nnamed,Baking,,\n")
    (tmp_path / "steps.csv").write_text("take,start,end,label\nstepped,0,2,Cut\nstepped,2,9,Stir\n")
    (tmp_path / "views.csv").write_text("take,camera,offset_seconds\nstepped,late,3\n")
    catalog = read(tmp_path).catalog
    catalog.narrations = [
        Narration(take="narrated", time_seconds=1, text="C waves.", best_exo=None, ego_visible=True, unsure=False)
    ]
    return catalog


def test_clips_come_from_steps_or_narrations_or_even_windows(catalog):
    assert [(c.view.path, c.start_seconds, c.end_seconds, c.invariant, c.source) for c in list_clips(catalog, 8)] == [
        ("bare/a.mp4", 0, 8, None, "metadata"),
        ("bare/a.mp4", 8, 16, None, "metadata"),
        ("named/a.mp4", 0, 8, "Baking", "metadata"),
        ("named/a.mp4", 8, 16, "Baking", "metadata"),
        ("narrated/a.mp4", 0, 3, "C waves.", "annotations"),
        ("stepped/head.mp4", 0, 2, "Cut", "annotations"),
        ("stepped/head.mp4", 2, 9, "Stir", "annotations"),
        ("stepped/late.mp4", 3, 9, "Stir", "annotations"),
    ]


def test_a_clips_frames_are_spread_over_it(tmp_path):
    job = ClipFramesJob(write_numbered(tmp_path / "a.mp4", 100, 10), [(2, 6), (0, 4), (9, 12)], 2, 448)
    frames = dict(filter(None, fetch_clip_frames(job)))
    assert {clip: list(map(number_of, each)) for clip, each in frames.items()} == {
        0: [32, 52],
        1: [12, 32],
        2: [97, 97],
    }


def test_the_cap_limits_the_model_and_no_reply_is_paid_for_twice(tmp_path, catalog, store, tiny, monkeypatch):
    asked, describe = [], Captioner.describe
    monkeypatch.setattr(Captioner, "describe", lambda *arguments: asked.append(arguments[2]) or describe(*arguments))

    def sources(cap):
        asked.clear()
        settings = params(
            caption={"model": str(tiny("captioner")), "max_model_clips": cap, "max_new_tokens": 3}
        ).caption
        rows, problems = write_captions(tmp_path, list_clips(catalog, 8), settings, MACHINE, store, tmp_path)
        assert all(row["invariant"] and row["variant"] for row in rows)
        return sum(row["source"] == "model" for row in rows), len(rows), len(asked), [p.problem for p in problems]

    assert sources(0) == (0, 6, 0, ["2 clips got no caption"])
    assert sources(3) == (3, 8, 6, []) and len(set(asked)) == 2
    assert sources(None) == (8, 8, 10, [])
    assert sources(None) == (8, 8, 0, [])


def test_a_prompt_that_spells_the_models_marks_stays_text(tiny, tmp_path):
    captioner = Captioner(locate_model(str(tiny("captioner")), tmp_path), CPU, 2)
    assert captioner.describe([numbered_frame(1)], "What is in <image> and {this}?")


@pytest.mark.parametrize("name", ["bert", "siglip"])
def test_a_texts_vector_does_not_depend_on_its_batch(tiny, tmp_path, name):
    encoder = TextEncoder(locate_model(str(tiny(name)), tmp_path), CPU, 64)
    texts = ["a much longer sentence than the others", "stir", "cut it"]
    together = encoder.embed(texts, 2)
    assert together == pytest.approx(np.vstack([encoder.embed([text], 1) for text in texts]), abs=1e-5)
    assert np.linalg.norm(together, axis=1) == pytest.approx(1)


def test_an_encoder_that_lost_its_vocabulary_is_refused(tiny, tmp_path):
    copy = shutil.copytree(tiny("bert"), tmp_path / "copy", ignore=shutil.ignore_patterns("token*", "vocab*"))
    with pytest.raises(InputError, match="embeds different texts alike"):
        TextEncoder(locate_model(str(copy), tmp_path), CPU, 64)
