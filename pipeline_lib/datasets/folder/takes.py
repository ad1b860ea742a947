"""Listing a folder of takes."""

from collections import defaultdict
from pathlib import Path

from pipeline_lib.datasets.catalog import Catalog, PoseFile, Take, View, by_take
from pipeline_lib.datasets.feature_files import FEATURE_SUFFIXES
from pipeline_lib.datasets.folder.tables import read_offsets, read_steps, read_take_details
from pipeline_lib.datasets.names import VIDEO_SUFFIXES, NameFinder, name_parts
from pipeline_lib.datasets.settings import DatasetSettings, ReadyMadeSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import counted, log
from pipeline_lib.storage.files import is_plain_name
from pipeline_lib.storage.shards import is_take_name

_SYSTEM_FOLDERS = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"}


def read_folder(root: Path, settings: DatasetSettings) -> Catalog:
    """Lists a folder of takes, with its tables and its pose files."""
    if settings.features.source in ("omnivore", "maws"):
        cause = f"{settings.features.source} belongs to an Ego-Exo4D download, and {root} has no takes.json"
        raise InputError("dataset.features.source", cause, "Use source: files, with their rows_per_second.")
    catalog = Catalog(layout="folder")
    media_root = Path(settings.features.folder or ".")
    suffixes = FEATURE_SUFFIXES if settings.features.wants_files else VIDEO_SUFFIXES
    folders = _take_folders(root, media_root, suffixes, catalog)
    for name, folder in folders.items():
        if views := _list_views(root, media_root / folder, name, suffixes, settings.features, catalog):
            catalog.takes.append(Take(take=name))
            catalog.views += views
    if not catalog.takes:
        raise InputError(
            root / media_root,
            f"it holds no {'.npy or .pt files' if settings.features.wants_files else 'videos'}",
            "Lay it out as <take>/<camera>.mp4, or for ready-made features set dataset.features.",
        )

    egos = read_take_details(root, catalog)
    read_offsets(root, catalog)
    read_steps(root, catalog)
    views_by_take = by_take(catalog.views)
    shared = [path.name for path in _visible(root) if path.suffix.lower() == ".toml"]
    guessed = 0
    for name, views in views_by_take.items():
        files = _list_pose_files(root, folders[name], views, catalog)
        files += [PoseFile(take=name, kind="shared_calibration", path=path) for path in shared]
        catalog.pose_files += files
        guessed += _mark_ego(views, egos.get(name) or settings.ego_camera, files, catalog)
    if guessed:
        log.info("In %s, the one camera with a .tum file is taken as the ego.", counted(guessed, "take"))
    return catalog


def _visible(folder: Path) -> list[Path]:
    """Lists a folder without hidden entries, in natural order: cam2 before cam10."""
    paths = folder.iterdir() if folder.is_dir() else []
    return sorted(
        (path for path in paths if not path.name.startswith(".") and path.name not in _SYSTEM_FOLDERS),
        key=lambda path: ([part.zfill(20) if part.isdigit() else part for part in name_parts(path.name)], path),
    )


def _take_folders(root: Path, media_root: Path, suffixes: frozenset[str], catalog: Catalog) -> dict[str, Path]:
    """Each take's folder, by its name. A root with videos and no folders of videos is itself the one take."""
    entries = _visible(root / media_root)
    folders = [path for path in entries if path.is_dir()]
    loose = [path for path in entries if path.suffix.lower() in suffixes and not path.is_dir()]
    if loose and not any(path.suffix.lower() in suffixes for folder in folders for path in _visible(folder)):
        return {root.resolve().name.lstrip("."): Path()}
    for path in loose:
        problem = "it is in no take's folder, so it is left out"
        catalog.report(problem, "Move it into one.", path=_printable((media_root / path.name).as_posix()))
    return {folder.name: Path(folder.name) for folder in folders}


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _list_views(
    root: Path, folder: Path, take: str, suffixes: frozenset[str], features: ReadyMadeSettings, catalog: Catalog
) -> list[View]:
    """A view for each camera's file in a take's folder."""
    by_camera = defaultdict(list)
    for path in _visible(root / folder):
        if path.suffix.lower() in suffixes and not path.is_dir():
            by_camera[path.stem].append((folder / path.name).as_posix())
    if not by_camera:
        problem = "it holds no file of a camera, so it is not a take"
        catalog.report(problem, "If it is one, put its files directly in it.", path=_printable(folder.as_posix()))
    views = []
    for camera, paths in by_camera.items():
        if not (is_take_name(take) and is_plain_name(camera)):
            problem = "its name cannot be used for an output file, so it is left out"
            catalog.report(problem, "Rename it.", path=_printable(paths[0]))
        elif len(paths) > 1:
            problem = f"{' and '.join(paths)} would be the same camera, so neither is used"
            catalog.report(problem, "Remove or rename one.", take, camera, paths[0])
            catalog.unreadable_views += 1
        else:
            view = View(take=take, camera=camera, is_ego=False, path=paths[0])
            view.rows_per_second, view.first_row_seconds = features.timing
            views.append(view)
    return views


def _list_pose_files(root: Path, folder: Path, views: list[View], catalog: Catalog) -> list[PoseFile]:
    """The calibrations, tracks and focus file in a take's folder."""
    take = views[0].take
    cameras = NameFinder(view.camera for view in views)
    files: list[PoseFile] = []
    for path in _visible(root / folder):
        relative = (folder / path.name).as_posix()
        suffix = path.suffix.lower()
        if suffix == ".toml" and folder != Path():
            files.append(PoseFile(take=take, kind="calibration", path=relative))
        elif path.name.lower() == "focus.csv":
            files.append(PoseFile(take=take, kind="focus", path=relative))
        elif suffix == ".tum":
            camera = cameras.find(path.stem, path)
            if camera is None:
                catalog.report("no video has its name, so it is not used", "Name it <camera>.tum.", take, path=relative)
            elif any(file.camera == camera for file in files):
                raise InputError(path, f"another .tum file also matches {camera}", "Remove one.")
            else:
                files.append(PoseFile(take=take, kind="tum", path=relative, camera=camera))
    return files


def _mark_ego(views: list[View], named: str | None, files: list[PoseFile], catalog: Catalog) -> bool:
    """Marks a take's ego camera, and returns whether that was a guess."""
    take = views[0].take
    moving = [file.camera for file in files if file.kind == "tum"]
    if named is None:
        ego = moving[0] if len(moving) == 1 and all(file.kind != "focus" for file in files) else None
    else:
        ego = NameFinder(view.camera for view in views).find(named, f"ego_camera of {take}")
        if ego is None and named.casefold() != "none":
            cameras = ", ".join(view.camera for view in views)
            problem = f"its ego camera {named!r} is not among its cameras ({cameras}), so all count as exo"
            catalog.report(problem, "Correct ego_camera, or add the video.", take)
    for view in views:
        view.is_ego = view.camera == ego
    return named is None and ego is not None
