"""`crossview embed`: features of videos that belong to no data set."""

import os
from collections import Counter
from pathlib import Path

from pipeline_lib.features.extraction import Extractor
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import locate_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import counted, log, progress
from pipeline_lib.runtime.workers import Failed


def embed_videos(videos: list[Path], out: Path, settings: FeatureSettings, machine: MachineSettings) -> None:
    """A video that cannot be read costs only itself, but makes the command fail in the end."""
    names = output_names(videos)
    paths, failed = list(names), 0
    extractor = Extractor(locate_model(settings.backbone, Path.cwd()), settings, machine)
    with progress("Embedding", len(paths)) as advance:
        for index, outcome in extractor.extract(paths):
            advance(1)
            if isinstance(outcome, Failed):
                log.error("%s: %s. %s", paths[index], outcome.cause, outcome.remedy)
                failed += 1
                continue
            for note in outcome.notes:
                log.warning("%s: %s.", paths[index], note)
            outcome.shard.save(out / names[paths[index]])
    log.info("Wrote %s of %d values a second to %s.", counted(len(paths) - failed, "file"), extractor.dim, out)
    if failed:
        raise InputError(out, f"{failed} of {len(paths)} videos could not be read", "Mend those listed above.")


def output_names(videos: list[Path]) -> dict[Path, Path]:
    """`<stem>.npz`. Videos with one stem, such as `take1/cam01.mp4` and `take2/cam01.mp4`, keep their folders."""
    paths = list(dict.fromkeys(Path(os.path.normpath(video.absolute())) for video in videos))
    stems = Counter(path.stem.casefold() for path in paths)
    clashing = [path for path in paths if stems[path.stem.casefold()] > 1]
    common = os.path.commonpath([path.parent for path in clashing]) if clashing else ""
    bare = {path: path.relative_to(common).with_suffix("") if path in clashing else Path(path.stem) for path in paths}
    uses = Counter(str(name).casefold() for name in bare.values())
    return {
        path: Path(f"{name}{path.suffix if uses[str(name).casefold()] > 1 else ''}.npz") for path, name in bare.items()
    }
