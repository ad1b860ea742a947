"""Making the shards that the store lacks, from video or from ready-made files."""

from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.ready_made import resample
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import log, progress, sized
from pipeline_lib.runtime.workers import Failed
from pipeline_lib.storage.shards import ShardWriter, is_intact
from pipeline_lib.storage.store import Store

_COPIES = 3  # the store, the output, and DVC's cache


@dataclass(frozen=True)
class ShardMaker:
    """Views come by their key in the store. Each shard is stored as soon as it is whole; failures are returned."""

    root: Path
    settings: FeatureSettings
    store: Store

    def path(self, key: str) -> Path:
        return self.store.path("features", key, ".npz")

    def has(self, key: str) -> bool:
        path = self.path(key)
        if path.exists() and not is_intact(path):
            log.warning("%s is damaged, and will be made again.", path)
            path.unlink(missing_ok=True)
        return path.exists()

    def notes(self, key: str) -> list[str]:
        """What was wrong with the video, short of making it unusable."""
        return self.store.get_json("features", key) or []

    def extract(self, views: dict[str, View], files: ModelFiles, machine: MachineSettings) -> dict[str, Failed]:
        from pipeline_lib.features.extraction import Extractor

        extractor, keys, failures = Extractor(files, self.settings, machine), list(views), {}
        seconds = sum(view.seconds for view in views.values())
        self._announce_disk(seconds, extractor.dim)
        with progress("Extracting features", seconds) as advance:
            for index, outcome in extractor.extract([self.root / view.path for view in views.values()], advance):
                if isinstance(outcome, Failed):
                    failures[keys[index]] = outcome
                    continue
                if outcome.notes:
                    self.store.put_json("features", keys[index], outcome.notes)
                self._keep(keys[index], outcome.shard)
        return failures

    def resample(self, views: dict[str, View]) -> dict[str, Failed]:
        failures = {}
        with progress("Resampling features", len(views)) as advance:
            for key, view in views.items():
                try:
                    self._keep(key, resample(self.root / view.path, view, self.settings.frames_per_second))
                except InputError as error:
                    failures[key] = Failed(error.cause, error.remedy)
                except ValueError as error:
                    failures[key] = Failed(str(error), "Extract it again, or scale the values down.")
                advance(1)
        return failures

    def _keep(self, key: str, shard: ShardWriter) -> None:
        with self.store.adding(self.path(key)) as partial:
            shard.save(partial)

    def _announce_disk(self, seconds: float, dim: int) -> None:
        needed, free = seconds * dim * 2, self.store.free_bytes()
        work = f"{seconds / 3600:.1f} video hours at {dim} values a second"
        log.info(
            "%s need %s of disk (store, data/, DVC's cache); %s is free.", work, sized(needed * _COPIES), sized(free)
        )
        if needed > free:
            cause = f"the features need {sized(needed)} here, and {sized(free)} is free"
            raise InputError(self.store.root, cause, "Free some space, or point machine.store at a larger disk.")
