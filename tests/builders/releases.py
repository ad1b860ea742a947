"""Workspaces that released commits really wrote: four tiny takes, their models, `data/` and the store."""

import zipfile
from pathlib import Path

from tests.builders.workspace import Workspace

EARLIER = Path(__file__).parents[1] / "earlier"


def released(commit, folder):
    with zipfile.ZipFile(EARLIER / f"{commit}.zip") as archive:
        archive.extractall(folder)
    return Workspace(folder, None, exists=True)
