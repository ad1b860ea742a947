"""Whatever `crossview segment` is pointed at, as activities."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_lib.api.defaults import Defaults
from pipeline_lib.datasets.benchmarks.frame_features import SUFFIXES, Orientation, read_frame_features
from pipeline_lib.datasets.benchmarks.segmentation import SegmentationSet, find_layout
from pipeline_lib.datasets.catalog import Catalog, Take, View, read_index
from pipeline_lib.datasets.names import VIDEO_SUFFIXES, visible_files
from pipeline_lib.methods.segmentation import Recording, Track
from pipeline_lib.runtime.errors import InputError, Problem
from pipeline_lib.runtime.settings import load_yaml
from pipeline_lib.storage.media_paths import media_of
from pipeline_lib.storage.schemas import RANKINGS, SHARDS
from pipeline_lib.storage.shards import INDEX_NAME, RECIPE_NAME, extent, shard_name, write_shard
from pipeline_lib.storage.store import Store
from pipeline_lib.storage.tables import read_table, write_table
from pipeline_lib.tasks.subactions.data import UNNAMED, Activity, activities_of

if TYPE_CHECKING:
    from pipeline_lib.api.videos import VideoReader

_CALIBRATIONS = (".toml", ".tum")


@dataclass(kw_only=True)
class Source:
    """A file or folder to segment, with the options for reading it."""

    root: Path
    defaults: Defaults
    device: str | None
    store: Store
    view_decay: float
    model: tuple[Path, dict[str, Any]] | None
    """The folder and the recipes of a model that is to be applied."""

    mapping: Path | None
    background: Sequence[str]
    frames_in: Orientation
    problems: list[Problem] = field(default_factory=list)
    recipes: dict[str, Any] = field(default_factory=dict)
    """How the features were made, once the first activity has come, and where crossview made them."""

    videos: tuple[Path, list[View]] = (Path(), [])
    """Likewise, the readable videos, with the folder that their paths start from."""

    def activities(self) -> Iterator[Activity]:
        """Works out what `root` is, and loads its activities."""
        root = self.root
        if not root.exists():
            raise InputError(root, "there is no such file or folder", "Check the path.")
        if root.is_file():
            return self._of_one_file()
        if shards := next(
            (f for f in (root, root / "features", root / "data/features") if (f / RECIPE_NAME).is_file()), None
        ):
            return self._of_workspace(shards)
        if (root / "takes.json").exists():
            return self._of_takes()
        if layout := find_layout(root):
            return self._of_feature_files(layout)
        videos = [path for path in visible_files(root) if path.suffix.lower() in VIDEO_SUFFIXES]
        if not videos:
            return self._of_feature_files(root)
        is_rig = any(
            path.suffix.lower() in _CALIBRATIONS or path.name.lower() == "views.csv" for path in root.iterdir()
        )
        return self._of_takes() if is_rig or any(path.parent != root for path in videos) else self._of_videos(videos)

    def _of_feature_files(self, root: Path) -> Iterator[Activity]:
        files = SegmentationSet(root, self.mapping, self.background, self.frames_in, self.problems)
        return map(Activity.of_files, files.activities())

    def _of_one_file(self) -> Iterator[Activity]:
        if self.root.suffix.lower() not in SUFFIXES:
            yield from self._of_videos([self.root])
            return
        features = read_frame_features(self.root)
        track = Track(features.T if self.frames_in == "columns" else features)
        yield Activity(UNNAMED, [Recording(self.root.stem, (track,))], {}, [])

    def _of_workspace(self, shards: Path) -> Iterator[Activity]:
        data = next((folder for folder in shards.resolve().parents if (folder / "index/takes.parquet").is_file()), None)
        if data is None:
            raise InputError(shards, "there is no data/index beside it", "Name the features inside their workspace.")
        ranking = data / "rankings/training.parquet"
        catalog = read_index(data / "index", "takes", "views", "steps")
        if (params := data.parent / "params.yaml").is_file():
            stated = load_yaml(params).get("dataset", {}).get("root") or "data/simulation/recordings"
            root = data.parent / Path(stated).expanduser()
            self.videos = root, [view for view in catalog.views if media_of(root / view.path).files[0].is_file()]
        recipe = json.loads((shards / RECIPE_NAME).read_bytes())
        self.recipes = {} if "prism" in recipe else {"features": recipe}
        rankings = read_table(ranking, RANKINGS) if ranking.exists() else None
        return activities_of(shards, catalog.takes, catalog, rankings, self.view_decay)

    def _of_takes(self) -> Iterator[Activity]:
        from pipeline_lib.api.inspection import inspect
        from pipeline_lib.datasets.settings import PoseSettings
        from pipeline_lib.ranking.settings import RankingSettings

        settings = self.defaults.section("poses", PoseSettings), self.defaults.section("ranking", RankingSettings)
        found = inspect(self.root, self.defaults, *settings)
        found.scenes.refuse_errors()
        self.problems += found.problems
        return self._extracted(found.catalog, self.root, found.rankings)

    def _of_videos(self, videos: list[Path]) -> Iterator[Activity]:
        """Reads each video as a take, which `steps.csv` and `takes.csv` call by its name without the suffix."""
        from pipeline_lib.datasets.annotations.steps import read_steps
        from pipeline_lib.datasets.folder.tables import read_take_details
        from pipeline_lib.datasets.settings import DatasetSettings

        stems = [path.stem for path in videos]
        catalog = Catalog(layout="videos", problems=self.problems)
        for path in videos:
            name = path.stem if stems.count(path.stem) == 1 else path.name
            catalog.takes.append(Take(take=name))
            catalog.views.append(View(take=name, camera="video", is_ego=False, path=path.name))
        if self.root.is_dir():
            read_take_details(self.root, catalog)
            read_steps(self.root, catalog, self.defaults.section("dataset", DatasetSettings).steps)
        return self._extracted(catalog, videos[0].parent, None)

    def _extracted(self, catalog: Catalog, root: Path, rankings: Any) -> Iterator[Activity]:
        """Extracts the features of a catalog's videos, and yields them by activity."""
        if any(view.rows_per_second for view in catalog.views):
            raise InputError(root, "it has ready-made features and no video", "Name its workspace's data/features.")
        reader = self._reader()
        rows = []
        prepared = reader.prepare([root / view.path for view in catalog.views])
        with tempfile.TemporaryDirectory() as scratch:
            for view in catalog.views:
                if isinstance(loose := prepared[root / view.path], InputError):
                    if len(prepared) == 1:
                        raise loose
                    self.problems.append(
                        Problem(take=view.take, path=view.path, problem=loose.cause, remedy=loose.remedy)
                    )
                    continue
                name = shard_name(view.take, view.camera)
                features = reader.rows(loose)
                write_shard(Path(scratch, name), features)
                rows.append(
                    vars(view)
                    | extent(len(features), reader.rows_per_second)
                    | {"path": name, "dim": features.shape[1]}
                )
            write_table(Path(scratch, INDEX_NAME), rows, SHARDS)
            self.videos = (
                root,
                [
                    replace(view, digest=loose.digest, seconds=loose.seconds)
                    for view in catalog.views
                    if isinstance(loose := prepared[root / view.path], View)
                ],
            )
            self.recipes = self.model[1] if self.model else {"features": reader.cache.recipe}
            yield from activities_of(Path(scratch), catalog.takes, catalog, rankings, self.view_decay)

    def _reader(self) -> "VideoReader":
        from pipeline_lib.api.embedding import by_backbone
        from pipeline_lib.api.videos import VideoReader
        from pipeline_lib.features.settings import FeatureSettings

        machine = self.defaults.machine(self.device)
        if self.model:
            return VideoReader.like(self.model[1].get("features", {}), self.model[0], machine, self.store)
        defaults = self.defaults if "features" in self.defaults.given else Defaults(None, "rig")
        return by_backbone(defaults.section("features", FeatureSettings), machine, self.store)[0]
