"""Takes, cameras and files, from `takes.json`. It also lists files that were not downloaded."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pipeline_lib.datasets.catalog import Catalog, PoseFile, Take, View
from pipeline_lib.datasets.egoexo4d.annotations import read_annotations
from pipeline_lib.datasets.egoexo4d.json_files import expected_shape, flag, load_json
from pipeline_lib.datasets.settings import DatasetSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log
from pipeline_lib.storage.files import is_plain_name
from pipeline_lib.storage.shards import is_take_name


@dataclass(frozen=True)
class _Source:
    """Where views come from, and the download part that brings them."""

    part: str
    folder: str | None = None
    rows_per_second: float | None = None
    first_row_seconds: float | None = None


_SOURCES = {
    "video": _Source("downscaled_takes/448"),
    # Row k spans frames [16k, 16k + 32) at 30 fps.
    "omnivore": _Source("features/omnivore_video", "features/omnivore_video", 30 / 16, 16 / 30),
    "maws": _Source("features/maws_clip_2b", "features/maws_clip_2b", 30.0, 0.0),
}


def is_download(root: Path) -> bool:
    """Whether a folder is an Ego-Exo4D download."""
    if (root / "takes.json").is_file():
        return True
    if any((root / "takes").glob("*/frame_aligned_videos")):
        remedy = "Download it: egoexo -o ROOT --parts metadata."
        raise InputError(root, "it looks like an Ego-Exo4D download, but has no takes.json", remedy)
    return False


def read_download(root: Path, settings: DatasetSettings) -> Catalog:
    """Lists a download's takes, from its videos or else from its own features, with their annotations."""
    entries = load_json(root / "takes.json")
    features = settings.features
    captures = {}
    if (root / "captures.json").is_file():
        with expected_shape(root / "captures.json"):
            captures = {capture["capture_uid"]: capture for capture in load_json(root / "captures.json")}
    if features.wants_files:
        sources = [_Source("takes", features.folder or "features", *features.timing)]
    else:
        sources = [source for name, source in _SOURCES.items() if features.source in ("auto", name)]
    attempts = []
    for source in sources:
        attempts.append(_list_takes(root, entries, captures, source, settings))
        if attempts[-1][0].views:
            if len(attempts) > 1:
                log.info("No video is on disk, so the features in %s are used.", source.folder)
            break
    catalog, takes = attempts[-1] if attempts[-1][0].views else attempts[0]
    read_annotations(root, catalog, takes, settings.min_class_segments)
    return catalog


def _list_takes(
    root: Path, entries: Any, captures: dict[str, Any], source: _Source, settings: DatasetSettings
) -> tuple[Catalog, dict[str, Take]]:
    """Lists the takes with their views from one source. Returns the catalog, and its takes by uid."""
    if not isinstance(entries, list):
        raise InputError(root / "takes.json", "it is not a list of takes", "Download the part `metadata` again.")
    catalog = Catalog(layout="Ego-Exo4D")
    takes = {}
    names = set()
    pose_files = {
        path.stem: path.relative_to(root).as_posix()
        for path in sorted(root.glob("annotations/ego_pose/*/camera_pose/*.json"))
    }
    for number, entry in enumerate(entries):
        try:
            with expected_shape("takes.json"):
                name, uid = entry["take_name"], entry["take_uid"]
                if not is_take_name(name) or name in names:
                    cause = f"the take name {name!r} is repeated, or cannot be a folder's"
                    raise InputError("takes.json", cause, "Download the part `metadata` again.")
                capture = captures.get(entry.get("capture_uid"), {}) | (entry.get("capture") or {})
                reader = _TakeReader(root, entry, capture, catalog)
                views = reader.views(source, settings.video_size)
                files = reader.pose_files(pose_files.get(uid)) if views else []
                takes[uid] = reader.take()
        except InputError as error:
            catalog.report(f"entry {number} is left out: {error.cause}", error.remedy, path="takes.json")
            continue
        names.add(name)
        catalog.takes.append(takes[uid])
        catalog.views += views
        catalog.pose_files += files
    return catalog, takes


class _TakeReader:
    def __init__(self, root: Path, entry: dict[str, Any], capture: dict[str, Any], catalog: Catalog) -> None:
        self._root, self._entry, self._capture, self._catalog = root, entry, capture, catalog
        self._name = entry["take_name"]
        stated = _inside(entry.get("root_dir") or f"takes/{self._name}")
        # Downloads of December 2023 have the prefix twice.
        self._folder = next((at for at in (stated, f"takes/{stated}") if (root / at).is_dir()), stated)
        self._ego: str | None = None

    def take(self) -> Take:
        setting, of_capture = (source.get("physical_setting_uid") for source in (self._entry, self._capture))
        if None not in (setting, of_capture) and setting != of_capture:
            problem = f"its environment is {setting}, but its capture's is {of_capture}; the take's own is used"
            self._catalog.report(problem, "Mind this when you compare seen and unseen environments.", self._name)
        environment = of_capture if setting is None else setting
        return Take(
            take=self._name,
            activity=self._entry.get("task_name"),
            domain=self._entry.get("parent_task_name"),
            environment=None if environment is None else str(environment),
            environment_description=self._entry.get("physical_setting_description"),
            best_exo=self._entry.get("best_exo"),
        )

    def views(self, source: _Source, video_size: str) -> list[View]:
        """The take's views that are on disk. Those that are not become problems."""
        if not self._capture.get("cameras"):
            cause = f"no list of cameras tells ego from exo in {self._name}"
            raise InputError("takes.json", cause, "Download the part `metadata` again, with captures.json.")
        cameras = {camera["cam_id"]: camera for camera in self._capture["cameras"]}
        views, absent, unused = [], {}, {}
        for camera, streams in self._entry["frame_aligned_videos"].items():
            stream = "rgb" if "rgb" in streams else "0"
            if camera in ("collage", "best_exo") or not streams.get(stream, {}).get("relative_path"):
                continue
            if camera not in cameras or not is_plain_name(camera):
                unused[camera] = "the capture's metadata does not say whether it is ego or exo"
                continue
            is_ego = flag(cameras[camera]["is_ego"])
            if is_ego and (self._ego or cameras[camera].get("device_type", stream) not in ("aria", "rgb")):
                unused[camera] = "it is a second head-worn camera, neither the ego view nor an exo one"
                continue
            self._ego = camera if is_ego else self._ego
            candidates = self._candidates(camera, stream, streams[stream]["relative_path"], source, video_size)
            if path := self._first_present(*candidates):
                view = View(take=self._name, camera=camera, is_ego=is_ego, path=path)
                view.rows_per_second, view.first_row_seconds = (source.rows_per_second, source.first_row_seconds)
                view.seconds = float(self._entry.get("duration_sec") or 0)
                views.append(view)
            else:
                absent[camera] = candidates[0]
        part = "takes" if video_size == "full" and not source.folder else source.part
        remedy = f"Download the part `{part}` for it, or leave it out with dataset.only."
        if source.folder and source not in _SOURCES.values():
            remedy = f"Put its features in {source.folder}/<take>/<camera>.npy, or leave it out with dataset.only."
        if not views:
            self._catalog.report("none of its views is on disk", remedy, self._name)
            return []
        for camera, path in absent.items():
            self._catalog.report("it is not on disk", remedy, self._name, camera, path)
        for camera, reason in unused.items():
            self._catalog.report(f"{reason}, so it is left out", "Nothing needs doing.", self._name, camera)
        return views

    def pose_files(self, camera_pose: str | None) -> list[PoseFile]:
        """The take's pose files that are on disk."""
        capture = _inside(self._capture.get("root_dir") or f"captures/{self._capture.get('capture_name')}")
        own = [f"{self._folder}/trajectory"]
        of_capture = [f"{capture}/trajectory", f"captures/{capture}/trajectory"]
        places: dict[str, list[str]] = {
            "camera_pose": [camera_pose] if camera_pose else [],
            "gopro_calibs": [f"{at}/gopro_calibs.csv" for at in own + of_capture],
            "trajectory": [f"{at}/closed_loop_trajectory.csv" for at in own],
            "capture_trajectory": [f"{at}/closed_loop_trajectory.csv" for at in of_capture],
            "online_calibration": [f"{at}/online_calibration.jsonl" for at in own + of_capture],
            "timesync": [f"{capture}/timesync.csv", f"captures/{capture}/timesync.csv"],
        }
        first_row = self._entry.get("timesync_start_idx")
        return [
            PoseFile(
                take=self._name,
                kind=kind,
                path=path,
                camera=self._ego,
                first_row=int(first_row) if kind == "timesync" and first_row is not None else None,
            )
            for kind, candidates in places.items()
            if (kind != "timesync" or first_row is not None) and (path := self._first_present(*candidates))
        ]

    def _candidates(self, camera: str, stream: str, video: str, source: _Source, video_size: str) -> list[str]:
        """The paths at which a camera's video or features may lie, the preferred one first."""
        if source.folder:
            stems = [f"{self._entry['take_uid']}_{camera}_{stream}", f"{self._name}/{camera}"]
            return [f"{source.folder}/{stem}{suffix}" for stem in stems for suffix in (".pt", ".npy")]
        folder, _, name = f"{self._folder}/{_inside(video)}".rpartition("/")
        sizes = {"small": f"{folder}/downscaled/448/{name}", "full": f"{folder}/{name}"}
        return [path for size, path in sizes.items() if video_size in ("auto", size)]

    def _first_present(self, *paths: str) -> str | None:
        return next((path for path in paths if (self._root / path).exists()), None)


def _inside(path: str) -> str:
    """Refuses a path that would leave the download."""
    if path.startswith("/") or ".." in PurePosixPath(path.replace("\\", "/")).parts:
        raise InputError("takes.json", f"the path {path!r} leaves the download", "Download the metadata again.")
    return path.rstrip("/")
