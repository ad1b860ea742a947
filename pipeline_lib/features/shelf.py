"""Where the store keeps each view's features and patch tokens, under one set of settings."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.settings import FeatureSettings, PatchSettings
from pipeline_lib.runtime.hub import ModelFiles
from pipeline_lib.storage.store import Store, code_version, key_of
from pipeline_lib.video.sampling import SAMPLING_CODE

# The modules that decide a feature's value. A change to what they do makes stored shards stale.
_FROM_VIDEO = (
    *SAMPLING_CODE,
    "pipeline_lib.video.decord_sampling",
    *(f"pipeline_lib.features.{name}" for name in ("clips", "extraction", "pooling")),
    *(
        f"pipeline_lib.features.backbones.{name}"
        for name in ("interface", "from_open_clip", "from_timm", "from_transformers")
    ),
)
_FROM_FILES = ("pipeline_lib.features.ready_made", "pipeline_lib.datasets.feature_files")


@dataclass(frozen=True)
class Shelf:
    root: Path
    """Of the data set."""

    store: Store
    settings: FeatureSettings
    files: ModelFiles | None
    """The backbone's; None for ready-made features."""

    @property
    def recipe(self) -> dict[str, Any]:
        if self.files is None:
            return {"format_version": 1, "ready_made": True, "frames_per_second": self.settings.frames_per_second}
        return {"format_version": 1, "ready_made": False, "revision": self.files.revision, **asdict(self.settings)}

    @cached_property
    def gives_patches(self) -> bool:
        """Only an image model has a grid of them for each frame."""
        config = self.files.config("config.json") if self.files else {}
        return self.files is not None and not (config.get("frames_per_clip") or config.get("num_frames"))

    def key(self, view: View) -> str:
        timing = None if self.files else [view.rows_per_second, view.first_row_seconds, view.seconds]
        code = code_version(*(_FROM_VIDEO if self.files else _FROM_FILES))
        return key_of(view.digest, self.recipe | {"backbone": None}, code, timing)

    def features(self, view: View) -> Path:
        return self.store.path("features", self.key(view), ".npz")

    def patches(self, view: View, settings: PatchSettings) -> Path:
        key = key_of(self.key(view), settings.grid, settings.foreground, code_version("pipeline_lib.features.patches"))
        return self.store.path("patches", key, ".npz")

    def notes(self, view: View) -> list[str]:
        """What was wrong with the video, short of making it unusable."""
        return self.store.get_json("features", self.key(view)) or []
