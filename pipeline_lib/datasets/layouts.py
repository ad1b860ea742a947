"""The data layouts that crossview reads. A data set has the first that matches, and any folder matches the last."""

from pipeline_lib.datasets import egoexo4d, folder, lerobot

LAYOUTS = (egoexo4d.LAYOUT, lerobot.LAYOUT, folder.LAYOUT)
