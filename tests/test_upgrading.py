"""A workspace and tables of format version 1, carried over."""

from pathlib import Path

import pytest

from pipeline_lib.api.defaults import overlay, template_path
from pipeline_lib.cli.upgrading import upgrade_workspace
from pipeline_lib.cli.workspace import make_workspace
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.sections import load_yaml
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import declare, read_rows, write_table
from stages.params import check_params

EARLIER = Path(__file__).parent / "earlier"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    text = (
        (EARLIER / "params-1.yaml")
        .read_text()
        .replace("phases: 4 #", "phases: 7 # mine\n  #")
        .replace("takes: []", "takes: ['007']", 1)
    )
    (tmp_path / "params.yaml").write_bytes((text.replace("\n", "\r\n")).encode("utf-8-sig"))
    pipeline = (
        (EARLIER / "dvc-1.yaml").read_text().replace("\nplots:\n", "  mine:\n    cmd: echo\nplots:\n  - mine.csv\n")
    )
    (tmp_path / "dvc.yaml").write_text(pipeline)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_values_comments_and_own_stages_stay_and_the_rest_is_new(folder):
    before, original = load_yaml(folder / "params.yaml"), (folder / "params.yaml").read_bytes()
    with pytest.raises(InputError, match="crossview upgrade"):
        check_params()
    assert "prism, share_patches, subactions" in upgrade_workspace(folder, "demo")[0]
    expected = load_yaml(template_path("params.yaml"))
    overlay(expected, before | {"format_version": 2})
    assert load_yaml(folder / "params.yaml") == expected and check_params().dataset.only.takes == ("007",)
    assert all(comment in (folder / "params.yaml").read_text() for comment in ("# mine", "# the address of a Ray"))
    assert (folder / "params.yaml.1.bak").read_bytes() == original

    make_workspace(folder / "new", None, "demo")
    pipeline, new = load_yaml(folder / "dvc.yaml"), load_yaml(folder / "new/dvc.yaml")
    assert pipeline == {"stages": new["stages"] | {"mine": {"cmd": "echo"}}, "plots": [*new["plots"], "mine.csv"]}
    assert upgrade_workspace(folder, "demo") == upgrade_workspace(folder / "new", "demo") == ["It is up to date."]


def test_a_preset_gives_only_the_new_parameters(folder):
    upgrade_workspace(folder, "egoexo4d")
    assert (check_params().prism.network.width, check_params().grounding.regression.width) == (512, 64)


def test_a_newer_workspace_is_left_alone(folder):
    (folder / "params.yaml").write_text("format_version: 99")
    with pytest.raises(InputError, match="Install a newer crossview"):
        upgrade_workspace(folder, "demo")
    assert not list(folder.glob("*.bak"))


@pytest.mark.parametrize(
    ("name", "schema", "added"), [("captions", schemas.CAPTIONS, 3), ("shards", schemas.SHARDS, 1)]
)
def test_a_version_1_table_opens_with_its_new_columns_empty(tmp_path, name, schema, added):
    old = declare(name, 1, **{column.name: column.type for column in list(schema)[:-added]})
    write_table(tmp_path / "old.parquet", [{"take": "t"}], old)
    assert read_rows(tmp_path / "old.parquet", schema) == [dict.fromkeys(schema.names) | {"take": "t"}]
