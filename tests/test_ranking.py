import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pipeline_lib.datasets.catalog import Catalog, Take, View
from pipeline_lib.geometry.poses import invert, look_at
from pipeline_lib.geometry.scene import Intrinsics, Scene
from pipeline_lib.geometry.tracks import poses_at
from pipeline_lib.ranking.table import rank_takes
from tests.builders.settings import params

SETTINGS = params().ranking


def camera(position, target):
    return look_at(np.array(position, float), np.array(target, float))


def rank(exo, ego, intrinsics=None, **changes):
    ego = np.array(ego).reshape(-1, 3, 4)
    views = [View(take="t", camera=name, is_ego=name == "ego", path="", seconds=len(ego)) for name in [*exo, "ego"]]
    catalog = Catalog(layout="", takes=[Take(take="t", seconds=len(ego))], views=views)
    return rank_takes(
        catalog, {"t": Scene(exo=exo, ego=ego, intrinsics=intrinsics or {})}, replace(SETTINGS, **changes)
    )[0].to_pydict()


LOOKING_ALONG_X = camera([0, 0, 0], [1, 0, 0])  # so the hands are at (0.7, 0, 0)
BY_HAND = {
    "behind": camera([-2, 0, 0], [0, 0, 0]),
    "askew": camera([3.7, 4, 0], [0, 4, 0]),  # 3 along its axis and 4 across: a cosine of 0.6
    "facing": camera([3, 0, 0], [0, 0, 0]),
    "side": camera([0.7, 4, 3], [0.7, 0, 3]),  # at a right angle, which counts as in front; a cosine of 0.8
}


def test_equation_1():
    camera_from_world = np.array([[0, -1, 0, 0], [0, 0, -1, -0.1], [1, 0, 0, 2]])
    assert pytest.approx(np.array([[1, 0, 0], [-2, 0, -0.1]])) == invert(camera_from_world)[:, 2:].T


def test_equations_2_to_4_by_hand():
    table = rank(BY_HAND, LOOKING_ALONG_X)
    assert table["camera"] == ["ego", "facing", "side", "askew", "behind"] and table["rank"] == [0, 1, 2, 3, 4]
    assert table["alignment"] == pytest.approx([None, 1, 0.8, 0.6, 1])
    assert table["in_front"] == [None, True, True, True, False] and table["is_ego"] == [
        True,
        False,
        False,
        False,
        False,
    ]


def test_the_hand_distance_moves_the_target():
    exo = {"near": camera([0.3, 2, 0], [0.3, 0, 0]), "far": camera([0.7, 2, 0], [0.7, 0, 0])}
    assert rank(exo, LOOKING_ALONG_X)["camera"][1] == "far"
    assert rank(exo, LOOKING_ALONG_X, hand_distance=0.3)["camera"][1] == "near"


def test_looking_straight_down_puts_every_camera_in_front():
    assert rank(BY_HAND, np.diag([1.0, -1, -1, 0])[:3])["in_front"][1:] == [True] * 4


def test_the_vectorized_rule_equals_a_loop():
    random = np.random.default_rng(0)
    poses = np.concatenate([Rotation.random(45, random).as_matrix(), random.normal(size=(45, 3, 1))], axis=2)
    exo, egos, expected = {f"c{number}": pose for number, pose in enumerate(poses[:5])}, poses[5:], []
    for ego in egos:
        hands, keys = ego[:, 3] + 0.7 * ego[:, 2], {}
        for name, pose in exo.items():
            behind = ego[0, 2] * pose[0, 2] + ego[1, 2] * pose[1, 2] > 0
            keys[name] = (behind, -pose[:, 2] @ (hands - pose[:, 3]) / math.dist(hands, pose[:, 3]))
        expected += ["ego", *sorted(exo, key=keys.get)]
    assert rank(exo, egos)["camera"] == expected


def test_reversed_and_random_rankings_keep_the_ego_first():
    assert rank(BY_HAND, LOOKING_ALONG_X, method="reversed")["camera"] == ["ego", "behind", "askew", "side", "facing"]
    drawn = [rank(BY_HAND, [LOOKING_ALONG_X] * 400, method="random", seed=seed)["camera"] for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2] and set(drawn[0][::5]) == {"ego"}
    assert all(70 < drawn[0][1::5].count(name) < 130 for name in BY_HAND)


WORKING, HANDS = camera([0, 0, 1.6], [0.4, 0, 1]), [0.35, 0, 1.1]


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        (camera([2, 1, 1.6], HANDS), camera([4, 2, 2.1], HANDS)),  # larger in the picture
        (camera([3, 0, 1.5], HANDS), camera([1.5, 0, 1.5], [1.5, 2, 1.5])),  # nearer, but the hands are out of frame
        (camera([2.5, 0, 1.5], HANDS), camera([-1.5, 0, 1.5], HANDS)),  # nearer, but the body is in the way
        (camera([-0.6, 0, 4], HANDS), camera([-2.7, 0, 1.3], HANDS)),  # both behind, but one sees over the head
    ],
)
def test_visibility_weighs_size_frame_and_body(better, worse):
    assert rank({"worse": worse, "better": better}, WORKING, method="visibility")["camera"][1] == "better"


def test_visibility_uses_intrinsics():
    exo = {"wide": camera([2, 0, 1.5], HANDS), "zoomed": camera([3, 0, 1.5], HANDS)}
    intrinsics = {"wide": Intrinsics(0.4, 0.7, 0.5, 0.5), "zoomed": Intrinsics(1.2, 2.1, 0.5, 0.5)}
    assert [rank(exo, WORKING, given, method="visibility")["camera"][1] for given in (None, intrinsics)] == [
        "wide",
        "zoomed",
    ]


def test_smoothing_keeps_a_glance_from_switching_views():
    exo = {"a": camera([2.5, 0, 1.5], HANDS), "b": camera([-2.5, 0, 1.5], HANDS)}
    track = [WORKING] * 3 + [camera([0, 0, 1.6], [-0.4, 0, 1])] + [WORKING] * 3
    best = ["".join(rank(exo, track, method="visibility", smoothing_seconds=s)["camera"][1::3]) for s in (0, 1.5)]
    assert best == ["aaabaaa", "aaaaaaa"]


def test_tracks_are_interpolated_but_not_across_gaps():
    poses = np.array([camera([0, 0, 0], [1, 0, 0]), camera([2, 0, 0], [2, 1, 0]), camera([9, 0, 0], [10, 0, 0])])
    read = poses_at(np.array([0.0, 1.0, 10.0]), poses, np.array([0.5, 1.4, 5, 10.4, 11]))
    assert read[0] == pytest.approx(camera([1, 0, 0], [2, 1, 0]))
    assert read[[1, 3]] == pytest.approx(poses[1:]) and np.isnan(read[[2, 4]]).all()
