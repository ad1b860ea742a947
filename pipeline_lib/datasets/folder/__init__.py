"""The folder layout, for recordings of your own. docs/your-recordings.md describes it."""

from pipeline_lib.datasets.folder.scene import read_rig
from pipeline_lib.datasets.folder.takes import read_folder
from pipeline_lib.datasets.reader import Layout

LAYOUT = Layout(lambda root: True, read_folder, ("calibration", "shared_calibration", "tum", "focus"), read_rig)
