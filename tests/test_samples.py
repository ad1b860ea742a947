"""Other people's real files."""

import numpy as np
import pytest

from pipeline_lib.datasets.egoexo4d import aria
from pipeline_lib.geometry.poses import is_rigid, meeting_point, unit
from pipeline_lib.video import sample_frames
from tests.builders.reading import orders, read
from tests.builders.videos import decode_everything

AWKWARD = {
    "bear-vp9.webm": (3, 240, 320),
    "bt601.mov": (1, 428, 640),
    "chrome57.webm": (8, 480, 640),
    "h265_with_metadata_track.mp4": (1, 1920, 1080),
    "sample_av1.mp4": (1, 720, 1080),
    "sample_edit_list.mp4": (3, 1920, 1080),
    "sample_fragmented.mp4": (1, 720, 1080),
    "test_non_zero_start.mp4": (1, 112, 200),
    "video_0.mov": (1, 320, 568),
    "video_90.mov": (1, 568, 320),
    "video_180.mov": (1, 320, 568),
    "video_270.mov": (1, 568, 320),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_videos_give_the_frames_of_a_full_decode(samples, name):
    frames = np.array(list(sample_frames(samples / "awkward_video" / name)))
    assert frames.shape == (*AWKWARD[name], 3)
    np.testing.assert_array_equal(frames, decode_everything(samples / "awkward_video" / name))


@pytest.mark.parametrize(("rig", "seconds"), [("desk", 9), ("treadmill", 2)])
def test_the_rigs_rank_and_their_cameras_look_at_one_place(samples, rig, seconds):
    found = read(samples / "rigs" / rig)
    assert [len(order) for order in orders(found, rig)] == [4] * seconds
    scene = found.scenes.by_take[rig]
    poses = np.array(list(scene.exo.values()))
    assert (unit(meeting_point(poses) - poses[..., 3]) * poses[..., 2]).sum(axis=1).min() > 0.9
    assert scene.up[2] > 0.8


def test_the_robot_arm_reads_without_a_problem(samples):
    found = read(samples / "robot_arm")
    assert (len(found.catalog.takes), len(found.catalog.views), found.problems) == (13, 39, [])
    assert {view.camera for view in found.catalog.views if view.is_ego} == {"wrist"}


def test_arias_own_files_parse(samples):
    camera = aria.read_gopro_calibs(samples / "aria/gopro_calibs.csv")["cam01"]
    assert camera.world_from_camera[:, 3] == pytest.approx([1.691723, 0.545741, -0.116511])
    assert camera.world_from_camera[2, 1] < -0.9  # an upright camera's Y axis points down
    rgb = aria.read_device_from_rgb(samples / "aria/online_calibration.jsonl")
    assert np.degrees(np.arccos(rgb[2, 2])) == pytest.approx(39, abs=0.5)
    poses = aria.read_trajectory(
        samples / "aria/closed_loop_trajectory.csv", np.array([0, 1, 9]), from_start=True, world=None
    )
    assert is_rigid(poses).tolist() == [True, True, False]
    assert poses[0, :, 3] == pytest.approx([0.000292, -0.006405, 0.000467])
