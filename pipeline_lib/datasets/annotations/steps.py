"""Finding a data set's steps, in whatever files they are, and putting them on the takes' clocks."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pipeline_lib.datasets.annotations.boris import read_boris
from pipeline_lib.datasets.annotations.elan import read_elan
from pipeline_lib.datasets.annotations.label_studio import read_label_studio
from pipeline_lib.datasets.annotations.recordings import Recordings
from pipeline_lib.datasets.catalog import Catalog, Step, StepClass, TypedTimes, by_take
from pipeline_lib.datasets.names import visible_files
from pipeline_lib.datasets.settings import StepSettings
from pipeline_lib.datasets.take_tables import (
    TABLE_SUFFIXES,
    find_table,
    listed_if_unreadable,
    name_within,
    read_table,
    report_spellings,
    with_takes,
)
from pipeline_lib.datasets.typed_tables import NoHeaderError, Row
from pipeline_lib.runtime.errors import InputError

_SUFFIXES = (*TABLE_SUFFIXES, ".eaf", ".json")


def read_steps(root: Path, catalog: Catalog, settings: StepSettings, elan_files: Sequence[str] = ()) -> None:
    """Adds the steps of every file of steps, and a class for each of their names.

    A take's steps come from one place: the first file that has any, and else the catalog as it is.
    """
    source: dict[str, str] = {}
    steps = []
    recordings = Recordings(root, catalog, settings)
    for path in _files(root, settings, elan_files):
        name = name_within(root, path)
        found = []
        is_ours = bool(settings.file) or name.lower() in ("steps.csv", "steps.tsv")
        with listed_if_unreadable(root, path, catalog, is_surely_ours=is_ours):
            found = _read(root, path, recordings, settings, catalog)
        for take, own in by_take(found).items():
            if source.setdefault(take, name) == name:
                steps += own
            else:
                problem = f"{source[take]} has this take's steps already, so these are not used"
                catalog.report(problem, "Keep a take's steps in one file.", take, path=name)
    for take in sorted({step.take for step in catalog.steps} & source.keys()):
        catalog.report("its own subtasks give way to these steps", "Keep one of the two.", take, path=source[take])
    catalog.steps = [step for step in catalog.steps if step.take not in source] + steps
    number_classes(catalog, {step.label for step in catalog.steps})
    report_spellings([each.label for each in catalog.classes], "steps", next(iter(source.values()), None), catalog)


def number_classes(catalog: Catalog, labels: set[str]) -> None:
    """Makes a class of each label, in the order of their names."""
    ids = {label: number for number, label in enumerate(sorted(labels))}
    catalog.classes = [StepClass(class_id=number, label=label, source="labels") for label, number in ids.items()]
    for step in catalog.steps:
        step.class_id = ids[step.label]


def _files(root: Path, settings: StepSettings, elan_files: Sequence[str]) -> list[Path]:
    """The files that are named; else the root's table, its `steps.json`, all in `steps/`, and ELAN's anywhere."""
    if settings.file:
        places = [root / Path(settings.file).expanduser()]
        if not places[0].exists():
            raise InputError(places[0], "there is no such file of steps", "Correct dataset.steps.file or --steps.")
    else:
        named = sorted(path for path in root.iterdir() if path.name.lower() in ("steps.json", "steps"))
        places = [*filter(None, [find_table(root, "steps")]), *named, *(root / file for file in elan_files)]
    files = []
    for place in places:
        within = [path for path in visible_files(place) if path.suffix.lower() in _SUFFIXES] if place.is_dir() else None
        files += [place] * place.is_file() if within is None else within
    return list(dict.fromkeys(files))


def _read(root: Path, path: Path, recordings: Recordings, settings: StepSettings, catalog: Catalog) -> list[Step]:
    """The steps of one file, of whichever kind it is."""
    name = name_within(root, path)
    notes: list[tuple[str, str]] = []
    if path.suffix.lower() == ".eaf":
        sheets, catalog.tables_read[name] = read_elan(path, settings.tiers, notes), "elan"
    elif path.suffix.lower() == ".json":
        sheets, catalog.tables_read[name] = read_label_studio(path, notes), "label-studio"
    else:
        try:
            return _read_table(root, path, recordings, settings, catalog)
        except NoHeaderError as error:
            try:
                sheets = read_boris(root, path, settings.tiers, catalog, notes)
            except NoHeaderError:
                remedy = f"{error.remedy} If they have other names, give those in dataset.steps.columns."
                raise InputError(path, error.cause, remedy) from error
    steps = [step for sheet in sheets for step in recordings.steps_of(sheet, notes)]
    for problem, remedy in dict.fromkeys(notes):
        catalog.report(problem, remedy, path=name)
    return steps


def _read_table(root: Path, path: Path, recordings: Recordings, settings: StepSettings, catalog: Catalog) -> list[Step]:
    name = name_within(root, path)
    columns = asdict(settings.columns)
    table = read_table(root, path, "steps", list(columns), ["description", "confidence"], catalog, columns)
    shifted = {row.line for row in table.rows if _looks_shifted(row)}
    are_ids = all(row["label"].isdecimal() for row in table.rows)
    if shifted and are_ids:
        problem = f"line {min(shifted)}: the label is a number, so its cells may be shifted by a decimal comma"
        catalog.report(problem, "If so, put quotes around such numbers. If not, nothing is wrong.", path=name)
    steps, scale = [], 1.0
    for take, row in with_takes(table, name, catalog):
        try:
            if not row["label"]:
                raise row.fault("the label is empty", "Name the step.")
            if row.line in shifted and not are_ids:
                cause = "the label is a number, and the cells look shifted by a decimal comma"
                raise row.fault(cause, "Put quotes around such numbers, or use a point.")
            times, scale, shift = [], *recordings.unit_of(take)
            for column in ("start", "end"):
                is_clock = ":" in row[column] or settings.unit in ("auto", "seconds")
                times.append(row.seconds(column) if is_clock else row.number(column) * scale + shift)
        except InputError as error:
            catalog.report(f"{error.cause}, so the step is left out", error.remedy, take, path=name)
            continue
        start, end = times
        description = row["description"] or None
        steps.append(Step(take=take, start_seconds=start, end_seconds=end, label=row["label"], description=description))
    catalog.typed_times.append(TypedTimes(name, settings.unit, scale, steps))
    return steps


def _looks_shifted(row: Row) -> bool:
    """Whether `1,5` may have been one number: the label is then the end, and the description is the label."""
    return bool(row["description"]) and all(row[column].isdecimal() for column in ("start", "end", "label"))
