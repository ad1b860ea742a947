"""An Ego-Exo4D download, v1 or v2, whole or in part. docs/egoexo4d.md lists the traps handled here."""

from pipeline_lib.datasets.egoexo4d.scene import read_take_scene
from pipeline_lib.datasets.egoexo4d.takes import is_download, read_download
from pipeline_lib.datasets.reader import Layout

_POSE_KINDS = ("camera_pose", "gopro_calibs", "trajectory", "capture_trajectory", "timesync", "online_calibration")

LAYOUT = Layout(is_download, read_download, _POSE_KINDS, read_take_scene)
