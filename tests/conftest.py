import os
from pathlib import Path

import pytest

from pipeline_lib.storage.store import Store
from tests.builders import models


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("CROSSVIEW_SAMPLES"):
        pytest.skip("CROSSVIEW_SAMPLES does not name the folder of real samples")
    return Path(os.environ["CROSSVIEW_SAMPLES"])


@pytest.fixture
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("resnet")` is the folder of a small model with random weights."""
    root = tmp_path_factory.mktemp("models")

    def folder(name):
        if not (root / name).exists():
            models.save(name, root / name)
        return root / name

    return folder
