"""Making the shards that the store lacks, from video or from ready-made files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline_lib.datasets.catalog import View
from pipeline_lib.features.ready_made import resample
from pipeline_lib.features.settings import PatchSettings
from pipeline_lib.features.shelf import Shelf
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.fleet import spread
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import Advance, log, progress, sized
from pipeline_lib.runtime.workers import Failed
from pipeline_lib.storage.shards import ShardWriter
from pipeline_lib.video.stills import StillsOrder

if TYPE_CHECKING:
    from pipeline_lib.features.extraction import Extractor

_COPIES = 3  # the store, the output, and DVC's cache


@dataclass(frozen=True)
class Wanted:
    """A view's features, and what else its one pass should leave in the store."""

    view: View
    patches: PatchSettings | None = None
    stills: Sequence[StillsOrder] = ()


def make_shards(shelf: Shelf, wanted: Sequence[Wanted], machine: MachineSettings) -> dict[str, Failed]:
    """Each is stored as soon as it is whole. Returns the failures, by the view's key."""
    if not wanted:
        return {}
    with progress("Extracting features", sum(each.view.seconds for each in wanted)) as advance:
        if shelf.files is None:
            return dict(_resample(shelf, wanted, advance))
        # The longest first, so that no decoder is left alone with one at the end.
        longest_first = sorted(wanted, key=lambda each: -each.view.seconds)
        return dict(spread(_Extraction(replace(shelf, root=shelf.root.absolute())), longest_first, machine, advance))


@dataclass
class _Extraction:
    shelf: Shelf
    extractor: "Extractor | None" = None

    def __call__(self, items: Sequence[Wanted], machine: MachineSettings, advance: Advance) -> list[tuple[str, Failed]]:
        from pipeline_lib.features.extraction import Extractor, Order

        shelf, failures = self.shelf, []
        assert shelf.files
        wanted = [each for each in items if not all(path.exists() for path in self._paths(each))]
        if self.extractor is None:
            self.extractor = Extractor(shelf.files, shelf.settings, machine)
            _check_disk(shelf, wanted, self.extractor)
        orders = [Order(shelf.root / each.view.path, each.patches, each.stills) for each in wanted]
        for index, outcome in self.extractor.extract(orders, advance):
            key = shelf.key(wanted[index].view)
            if isinstance(outcome, Failed):
                failures.append((key, outcome))
                continue
            if outcome.notes:
                shelf.store.put_json("features", key, outcome.notes)
            shards = zip(self._paths(wanted[index]), [outcome.shard, outcome.patches], strict=False)
            for path, shard in reversed(list(shards)):  # the features come last: they say that the pass is done
                _keep(shelf, path, shard)
        return failures

    def _paths(self, wanted: Wanted) -> list[Path]:
        patches = [self.shelf.patches(wanted.view, wanted.patches)] if wanted.patches else []
        return [self.shelf.features(wanted.view), *patches]


def _resample(shelf: Shelf, wanted: Sequence[Wanted], advance: Advance) -> list[tuple[str, Failed]]:
    failures = []
    for view in (each.view for each in wanted):
        try:
            _keep(shelf, shelf.features(view), resample(shelf.root / view.path, view, shelf.settings))
        except InputError as error:
            failures.append((shelf.key(view), Failed(error.cause, error.remedy)))
        except ValueError as error:
            failures.append((shelf.key(view), Failed(str(error), "Extract it again, or scale the values down.")))
        advance(view.seconds)
    return failures


def _keep(shelf: Shelf, path: Path, shard: ShardWriter) -> None:
    with shelf.store.adding(path) as partial:
        shard.save(partial)


def _check_disk(shelf: Shelf, wanted: Sequence[Wanted], extractor: "Extractor") -> None:
    seconds, free = sum(each.view.seconds for each in wanted), shelf.store.free_bytes()
    features = seconds * shelf.settings.rows_per_second * extractor.dim * 2
    patches = sum(
        each.view.seconds * each.patches.cells * (1 + each.patches.foreground) for each in wanted if each.patches
    ) * (shelf.settings.sampled_per_second * extractor.patch_channels * 2)
    if features * _COPIES + patches > free / 100:
        log.info(
            "Features need %s of disk (store, data/, DVC's cache), and patch tokens %s; %s is free.",
            *map(sized, (features * _COPIES, patches, free)),
        )
    if features + patches > free:
        cause = f"features and patch tokens need {sized(features + patches)} here, and {sized(free)} is free"
        remedy = "Free some space, point machine.store at a larger disk, or choose a coarser prism.patches.grid."
        raise InputError(shelf.store.root, cause, remedy)
