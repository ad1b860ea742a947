"""Steps from ELAN, BORIS, Label Studio, workbooks and tables of any columns, and back to the editors."""

import datetime
import json
import shutil
from xml.etree import ElementTree

import pytest
from openpyxl import Workbook
from pympi import Eaf

from pipeline_lib import InputError, label
from pipeline_lib.api.step_exports import export_steps
from tests.builders.feature_sets import feature_set
from tests.builders.reading import complaints, read
from tests.builders.videos import write_numbered

FOUND = [
    {"take": "007", "start": 2.25, "end": 4.125, "label": '=Saut\u00e9 <b> & "stir", twice', "confidence": 0.5},
    {"take": "007", "start": 4.125, "end": 9.0, "label": "pour", "confidence": 0.9},
    {"take": "b", "start": 0.0, "end": 1.001, "label": "pour", "confidence": 1.0},
]


@pytest.fixture
def root(tmp_path):
    """In take 007, one camera started 2 s late and the other 1.5 s early."""
    for number, name in enumerate(["007/late.mp4", "007/side.mp4", "b/side.mp4"]):
        write_numbered(tmp_path / "my root" / name, 60, 5, first=number)
    (tmp_path / "my root/views.csv").write_text("take,camera,offset_seconds\n007,late,2\n007,side,-1.5")
    return tmp_path / "my root"


def steps(root, **settings):
    found = read(root, dataset={"steps": settings})
    said = "\n".join(str(problem) for problem in found.problems if problem.path)
    return [(s.take, s.start_seconds, s.end_seconds, s.label) for s in found.catalog.steps], said


@pytest.mark.parametrize(("name", "files"), [("elan", "*.eaf"), ("boris", "*.csv"), ("label-studio", "*.json")])
def test_a_round_trip_loses_nothing(root, tmp_path, store, name, files):
    export_steps([name], tmp_path / "out", FOUND, root, read(root).catalog, store)
    (root / "steps").mkdir()
    for path in (tmp_path / "out" / name).glob(files):
        shutil.copy(path, root / "steps")
    found, said = steps(root)
    assert found == [tuple(span.values())[:4] for span in FOUND]
    assert ("predictions are taken as labels" in said) if name == "label-studio" else not said


def test_each_editor_gets_the_steps_on_the_clock_of_the_video_that_it_plays(root, tmp_path, store):
    export_steps(["elan", "boris", "label-studio"], out := tmp_path / "out", FOUND, root, read(root).catalog, store)
    [media] = Eaf(str(out / "elan/007.eaf")).media_descriptors
    assert media["MEDIA_URL"].endswith("my%20root/007/side.mp4") and media["TIME_ORIGIN"] == "1500"
    events = json.loads((out / "boris/steps.boris").read_text())["observations"]["007"]["events"]
    assert [event[0] for event in events] == [3.75, 5.625, 5.625, 10.5]
    task = json.loads((out / "label-studio/steps.json").read_text())[0]
    assert task["predictions"][0]["result"][0]["value"]["ranges"] == [{"start": 20, "end": 28}]
    offered = [each.get("value") for each in ElementTree.parse(out / "label-studio/interface.xml").iter("Label")]
    assert offered == [FOUND[0]["label"], "pour"]

    moved = task["predictions"][0]["result"][:1]
    moved[0]["value"]["ranges"][0]["end"] = 30
    (root / "steps.json").write_text(
        json.dumps([task | {"annotations": [{"result": moved}]}, task | {"data": {"take": "b"}}])
    )
    assert steps(root) == ([("007", 2.3, 4.5, FOUND[0]["label"])], "")

    (out / "elan/b.eaf").write_text("corrected")
    export_steps(["elan"], out, FOUND, root, read(root).catalog, store)
    assert [path.read_text() for path in out.glob("elan/*.bak")] == ["corrected"]


def test_an_elan_file_goes_by_its_video_and_its_tiers_can_be_chosen(root):
    document = Eaf()
    document.add_linked_file("file:///D:/study/007/late.mp4", mimetype="video/mp4")
    for tier, text in [("hands", "stir"), ("speech", "hello")]:
        document.add_tier(tier)
        document.add_annotation(tier, 1000, 2500, text)
    document.to_file(str(root / "first session.eaf"))
    assert steps(root, tiers=["hands"]) == ([("007", 3, 4.5, "stir")], "")
    assert "tiers ['hands', 'speech']" in steps(root)[1]
    (root / "steps.csv").write_text("take,start,end,label\n007,1,2,pour")
    found, said = steps(root, tiers=["hands"])
    assert found == [("007", 1, 2, "pour")] and "steps.csv has this take's steps already" in said
    (root / "first session.eaf").write_text("<a")
    assert "session.eaf: it is no readable ELAN file" in steps(root)[1]


@pytest.mark.parametrize(
    "text",
    [
        "Observation id,Time offset (s),Start time,Subject,Behavior,Behavior type,Start (s),Stop (s),Duration (s)\n"
        "b,10.000,x,,stir,STATE,11.000,12.500,1.500\nb,10.000,x,,nod,POINT,13.000,13.000,NA",
        "Observation id\tSubject\tBehavior\tBehavior type\tTime\tMedia file name\n"
        + "".join(
            f"x\t\t{event}\tC:/b/side.mp4\n" for event in ("stir\tSTART\t1.000", "nod\tPOINT\t2", "stir\tSTOP\t2.500")
        ),
        "Observation id,b,,\n,,,\nTime offset (s),0.0,,\nTime,Subject,Behavior,Status\n"
        "1.000,,stir,START\n2.000,,nod,POINT\n2.500,,stir,STOP",
    ],
)
def test_each_kind_of_boris_export(root, text):
    (root / "steps.csv").write_text(text)
    assert steps(root) == (
        [("b", 1, 2.5, "stir")],
        "steps.csv: 1 point event went unused. Only a state event can be a step.",
    )


def test_label_studios_frames_are_read_at_a_stated_rate_and_its_audio_labels_in_seconds(root):
    def export(value):
        done = [{"result": [{"value": value}]}, {"result": [], "was_cancelled": True}]
        (root / "steps.json").write_text(
            json.dumps([{"data": {"video": "/data/upload/1/0a1b2c3d-late.mp4"}, "annotations": done}])
        )

    export({"ranges": [{"start": 25, "end": 48}], "timelinelabels": ["stir"]})
    assert steps(root, frames_per_second=24) == ([("007", 3, 4, "stir")], "")
    assert "taken at the video's 5 a second" in steps(root)[1]
    export({"start": 1, "end": 2, "labels": ["stir"]})
    assert steps(root) == ([("007", 3, 4, "stir")], "")
    (root / "steps.json").write_text('[{"video": "late.mp4", "label": []}]')
    with pytest.raises(InputError, match="not as JSON-MIN"):
        steps(root, file="steps.json")


def test_a_workbook_of_other_columns_and_times_as_excel_keeps_them(root):
    book = Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("coded")
    for row in [
        ["Clip", "Onset", "Offset", "Code", "Label"],
        ["007", 1.234, datetime.time(0, 9), 5, "x"],
        ["b", 1, datetime.timedelta(seconds=2.5), "stir", "x"],
    ]:
        sheet.append(row)
    sheet["C2"].number_format = "h:mm"  # as Excel takes a typed 0:09
    book.save(root / "coding.xlsx")
    found, said = steps(
        root, file="coding.xlsx", columns={"take": "clip", "start": "onset", "end": "Offset", "label": "Code"}
    )
    assert found == [("007", 1.234, 9, "5"), ("b", 1, 2.5, "stir")] and "only its sheet 'coded'" in said
    with pytest.raises(InputError, match=r"dataset\.steps\.columns"):
        steps(root, file="coding.xlsx")


def test_label_writes_for_the_editor_that_it_read_from(tmp_path):
    root = feature_set(tmp_path / "root")
    (params := tmp_path / "p.yaml").write_text("dataset: {features: {rows_per_second: 1}}\nlabelling: {network: false}")
    lines = (root / "steps.csv").read_text().splitlines()[1:]
    kept = [line for line in lines if line.split(",")[0] != lines[-1].split(",")[0]]
    (mine := tmp_path / "mine.csv").write_text("\n".join(["Observation id,Start (s),Stop (s),Behavior", *kept]))
    found = label(root, tmp_path / "out", steps=mine, params=params)
    back = read(
        root, dataset={"features": {"rows_per_second": 1}, "steps": {"file": str(tmp_path / "out/boris/steps.csv")}}
    )
    assert (
        len(found)
        and [(s.take, s.start_seconds, s.end_seconds, s.label) for s in back.catalog.steps]
        == found.drop("confidence").rows()
    )
    assert "steps.csv: it may be a table" in complaints(back)
