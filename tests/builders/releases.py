"""Workspaces that released commits really wrote: four tiny takes, their models, `data/` and the store.

`30b0fc4-subactions` has three models from that commit's `segment`, each with a new video and what it found there.
"""

import zipfile
from pathlib import Path

from tests.builders.workspace import Workspace

EARLIER = Path(__file__).parents[1] / "earlier"


def released(commit, folder):
    with zipfile.ZipFile(EARLIER / f"{commit}.zip") as archive:
        archive.extractall(folder)
    return Workspace(folder, None, exists=True)
