from collections import Counter

import numpy as np
import pytest

from pipeline_lib.geometry.poses import look_at
from pipeline_lib.runtime.digests import folder_digest
from pipeline_lib.simulation.activities import ACTIVITIES
from pipeline_lib.simulation.renderer import Canvas, Projector
from pipeline_lib.simulation.rooms import STATIONS, furnish
from pipeline_lib.simulation.script import write_script
from pipeline_lib.simulation.shapes import ball, box, capsule, cylinder
from pipeline_lib.simulation.world import plan_takes, simulate
from tests.builders.reading import orders, read
from tests.builders.settings import params

RED, GREY = (1, 0, 0), (0.5, 0.5, 0.5)
ALONG_X = look_at(np.zeros(3), np.array([1.0, 0, 0]))


@pytest.mark.parametrize(
    ("shape", "distance"),
    [
        (ball((5, 0, 0), 1, RED), 4),
        (capsule((5, -1, 0), (5, 1, 0), 0.5, RED), 4.5),
        (cylinder((5, 0, -1), (5, 0, 1), 0.25, RED), 4.75),
        (cylinder((3, 0, 0), (4, 0, 0), 0.25, RED), 3),
        (box((5, 0, 0), (3, 1, 1), RED), 3.5),
        (ball((-5, 0, 0), 1, RED), np.inf),
        (box((5, 2, 0), (1, 1, 1), RED), np.inf),
    ],
)
def test_where_a_ray_hits(shape, distance):
    with np.errstate(all="ignore"):
        assert shape.hit(np.zeros(3), np.array([1, 1e-6, 1e-6], np.float32)[:, None, None])[0].item() == pytest.approx(
            distance
        )


def test_a_wall_hides_half_of_a_ball():
    canvas = Canvas(Projector(200, 200, 90), ALONG_X, 1)
    canvas.draw([box((2, 1, 0), (0.01, 2, 4), GREY)])
    visible, whole = canvas.draw_and_measure([ball((5, 0, 0), 1, RED)])
    assert whole == pytest.approx(np.pi * 100**2 / 24, rel=0.02) and visible == whole / 2
    assert ((canvas.pixels[..., 0] > 0) & (canvas.pixels[..., 1] == 0))[:, 100:].sum() == visible


def test_drawing_within_rectangles_equals_drawing_everywhere(monkeypatch):
    random = np.random.default_rng(0)
    room, poses = furnish(random)[0], look_at(random.uniform([-2, -2, 1], 2, (12, 3)), random.normal(size=(12, 3)))

    def pictures():
        canvases = [Canvas(Projector(48, 32, 80), pose, 1) for pose in poses]
        return [canvas.draw(room) or canvas.pixels for canvas in canvases]

    quick = pictures()
    monkeypatch.setattr(Canvas, "_rectangles", lambda self, shapes: [[0, 0, 48, 32]] * len(shapes))
    assert (np.abs(np.array(quick, int) - pictures()) > 1).mean() < 1e-4


def test_neither_the_place_nor_the_clock_gives_a_step_away():
    random, by_place, by_time = np.random.default_rng(0), {}, {}
    for _ in range(300):
        for episode in filter(lambda episode: episode.step, write_script(random, ACTIVITIES[0])):
            station = next(number for number, each in enumerate(STATIONS) if each is episode.station)
            by_place.setdefault(station, Counter())[episode.step.name] += 1
            by_time.setdefault(episode.start_seconds // 5, Counter())[episode.step.name] += 1
    for groups, limit in [(by_place, 0.2), (by_time, 0.45)]:
        assert (
            sum(max(each.values()) for each in groups.values()) / sum(each.total() for each in groups.values()) < limit
        )


def test_validation_has_usual_unseen_and_wrong_rooms(tmp_path):
    plans = plan_takes(params().simulate, tmp_path)
    homes = {(plan.room, plan.activity) for plan in plans if plan.split == "train"}
    assert len(homes) == len(dict(homes))  # one activity in each room
    kinds = Counter(
        "usual" if (plan.room, plan.activity) in homes else "wrong" if plan.room in dict(homes) else "unseen"
        for plan in plans
        if plan.split == "val"
    )
    assert kinds == {"usual": 6, "unseen": 6, "wrong": 6}


def test_a_seed_gives_one_world_that_the_real_reader_accepts(tmp_path):
    small = {"train_takes": 1, "val_takes": 1, "frames_per_second": 1, "exo_height": 36, "ego_height": 32}
    truths = [
        simulate(params(simulate=small | {"seed": seed}).simulate, tmp_path / name, workers)
        for name, seed, workers in [("a", 0, 1), ("b", 0, 2), ("c", 1, 2)]
    ]
    assert truths[0] == truths[1] != truths[2]
    assert folder_digest(tmp_path / "a") == folder_digest(tmp_path / "b")
    found = read(tmp_path / "a")
    assert not found.problems and len(found.rankings) == len(truths[0])
    assert all(len({order[1] for order in orders(found, take.take)}) > 1 for take in found.catalog.takes)
