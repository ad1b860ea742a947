"""`takes.csv`, `views.csv` and `steps.csv`, joined to the takes on disk."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline_lib.datasets.catalog import Catalog, Step, StepClass, View
from pipeline_lib.datasets.names import NameFinder
from pipeline_lib.datasets.typed_tables import Row, read_typed_table
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import counted
from pipeline_lib.video.container import MAX_SECONDS

EMPTY_OFFSET = "its offset in views.csv is empty, and counts as 0"

_SPLITS = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
}  # fmt: skip


def read_take_details(root: Path, catalog: Catalog) -> dict[str, str]:
    """Fills in splits, activities and environments, and returns each take's ego camera as written."""
    takes = {take.take: take for take in catalog.takes}
    egos = {}
    seen: dict[str, Row] = {}
    for name, row in _rows(
        root, "takes", ["take"], ["split", "activity", "environment", "ego_camera", "environment_description"], catalog
    ):
        if seen.setdefault(name, row).cells != row.cells:
            raise row.fault(f"{name} is also on line {seen[name].line}, with other values", "Keep one line.")
        if row["split"] and row["split"].casefold() not in _SPLITS:
            raise row.fault(f"the split {row['split']!r} is unknown", "Write train, val or test.")
        take = takes[name]
        take.split = _SPLITS.get(row["split"].casefold())
        take.activity, take.environment = row["activity"] or None, row["environment"] or None
        take.environment_description = row["environment_description"] or None
        egos[name] = row["ego_camera"]
    for name in takes:
        if seen and name not in seen:
            catalog.report("takes.csv has no line for it", "Add one, for its split and ego camera.", name)
    return egos


def read_offsets(root: Path, catalog: Catalog) -> None:
    """Gives each view its offset from `views.csv`."""
    views: dict[str, dict[str, View]] = defaultdict(dict)
    for view in catalog.views:
        views[view.take][view.camera] = view
    seen: dict[tuple[str, str], float] = {}
    for take, row in _rows(root, "views", ["take", "camera", "offset_seconds"], ["confidence", "basis"], catalog):
        camera = NameFinder(views[take]).find(row["camera"], f"{row.path}: line {row.line}")
        if camera is None:
            problem = f"line {row.line}: the take has no camera {row['camera']!r}, so its offset is not used"
            catalog.report(problem, "Correct the name.", take, path=row.path.name)
            continue
        if not row["offset_seconds"]:
            catalog.report(EMPTY_OFFSET, "Fill it in, with 0 if the view starts with the take.", take, camera)
            continue
        offset = row.seconds("offset_seconds")
        if abs(offset) > MAX_SECONDS:
            raise row.fault(f"an offset of {offset:g} s is too large", "Give it relative to the take's start.")
        if seen.setdefault((take, camera), offset) != offset:
            raise row.fault(f"{take}/{camera} already has another offset", "Keep one line.")
        views[take][camera].offset_seconds = offset
        catalog.stated_offsets.add((take, camera))


def read_steps(root: Path, catalog: Catalog) -> None:
    """Adds the steps of `steps.csv`, and a class for each of their names."""
    for take, row in _rows(root, "steps", ["take", "start", "end", "label"], ["description", "confidence"], catalog):
        try:
            if not row["label"]:
                raise row.fault("the label is empty", "Name the step.")
            start, end = row.seconds("start"), row.seconds("end")
        except InputError as error:
            catalog.report(f"{error.cause}, so the step is left out", error.remedy, take, path=row.path.name)
            continue
        description = row["description"] or None
        catalog.steps.append(
            Step(take=take, start_seconds=start, end_seconds=end, label=row["label"], description=description)
        )
    ids = {label: number for number, label in enumerate(sorted({step.label for step in catalog.steps}))}
    catalog.classes = [StepClass(class_id=number, label=label, source="labels") for label, number in ids.items()]
    for step in catalog.steps:
        step.class_id = ids[step.label]
    spellings: dict[str, str] = {}
    for label in ids:
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            problem = f"{other!r} and {label!r} differ only in case, and count as two steps"
            catalog.report(problem, "If they are one, spell them alike.", path="steps.csv")


def _rows(
    root: Path, stem: str, required: Sequence[str], optional: Sequence[str], catalog: Catalog
) -> Iterator[tuple[str, Row]]:
    """The table's rows, each with the name of its take as the disk spells it."""
    candidates = sorted(path for path in root.iterdir() if path.stem.lower() == stem and path.is_file())
    paths = [path for path in candidates if path.suffix.lower() in (".csv", ".tsv")]
    if len(paths) > 1:
        raise InputError(paths[0], f"{paths[1].name} stands beside it", "Keep one of them.")
    if not paths:
        for path in candidates:
            catalog.report("only CSV is read, so it is not used", f"Save it as {stem}.csv.", path=path.name)
        return
    path = paths[0]
    takes = NameFinder(take.take for take in catalog.takes)
    table = read_typed_table(path, required, optional)
    if table.ignored_columns:
        problem = f"these columns are not used: {', '.join(table.ignored_columns)}"
        catalog.report(problem, f"The known ones are {', '.join([*required, *optional])}.", path=path.name)
    found = {written: takes.find(written, path) for written in dict.fromkeys(row["take"] for row in table.rows)}
    for written, name in found.items():
        if name and name != written and found.get(name) == name:
            found[written] = None  # the table has that take under its own name, so this is another
    absent = Counter(row["take"] for row in table.rows if found[row["take"]] is None)
    for written, count in absent.items():
        problem = f"there is no take {written!r}, so {counted(count, 'line')} went unused"
        catalog.report(problem, "Correct the name, or add the take's folder.", path=path.name)
    for written, name in found.items():
        if name and unicodedata.normalize("NFC", name) != written:
            catalog.report(f"{written!r} was taken to mean {name}", "Spell it as the folder is.", name, path=path.name)
    yield from ((name, row) for row in table.rows if (name := found[row["take"]]))
