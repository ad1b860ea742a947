"""`crossview ground`: when each named step happens in one video, with no poses and no other view."""

import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.distillation.grounding.decoding import all_spans
from pipeline_lib.distillation.grounding.model import Grounder
from pipeline_lib.distillation.projection import Projection
from pipeline_lib.features.extraction import Extractor
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.language.text_encoder import TextEncoder
from pipeline_lib.runtime.devices import choose_device
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles, locate_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import log, progress
from pipeline_lib.runtime.sections import parse_section
from pipeline_lib.runtime.workers import Failed
from pipeline_lib.storage.shards import open_shard
from pipeline_lib.video.probe import estimate_seconds


@dataclass(frozen=True)
class Span:
    text: str
    start_seconds: float
    end_seconds: float
    confidence: float


def ground_video(video: Path, texts: list[str], folder: Path, machine: MachineSettings, *, is_ego: bool) -> list[Span]:
    """Any number of spans for each text, in order of time."""
    seconds, device = estimate_seconds(video), choose_device(machine.device)
    model, projection = Grounder.load(folder).to(device), Projection.load(folder / "align").to(device)
    if not model.is_dense:
        cause = "the paper's model gives exactly one span in each chunk, and cannot search a whole video"
        raise InputError(folder, cause, "Use data/models/grounding/dense.")
    of_video, of_text = projection.recipes["features"], projection.recipes["text"]
    if of_video["ready_made"] or of_text.get("supplied"):
        raise InputError(
            folder, "it was trained on ready-made features, which only their maker can compute", "Train on video."
        )
    encoder = TextEncoder(_same_model(of_text["encoder"], of_text["revision"]), device, of_text["max_tokens"])
    queries = projection.project_text(encoder.embed(texts, machine.batch_size))
    features = projection.project_video(_extract(video, seconds, of_video, folder, machine), is_ego=is_ego)
    spans = [
        Span(text, float(start), min(float(end), round(seconds, 3)), round(confidence, 3))
        for text, curve in zip(texts, model.probabilities(features, queries), strict=True)
        for start, end, confidence in all_spans(curve)
    ]
    return sorted(spans, key=lambda span: span.start_seconds)


def as_text(spans: list[Span], texts: list[str]) -> str:
    lines = [
        f"{span.start_seconds:7.1f} {span.end_seconds:7.1f} {span.confidence:10.2f}  {span.text}" for span in spans
    ]
    absent = [f"{'not found':>26}  {text}" for text in texts if all(span.text != text for span in spans)]
    return "\n".join([f"{'start':>7} {'end':>7} {'confidence':>10}  step", *lines, *absent])


def _same_model(name: str, revision: str) -> ModelFiles:
    files = locate_model(name, Path.cwd())
    if files.revision != revision and not Path(name).expanduser().is_dir():
        files = locate_model(f"{name.partition('@')[0]}@{revision}", Path.cwd())
    if files.revision != revision:
        raise InputError(
            name, "its files differ from those that the model was trained with", "Restore them, or train again."
        )
    return files


def _extract(video: Path, seconds: float, recipe: dict[str, Any], folder: Path, machine: MachineSettings) -> np.ndarray:
    settings = parse_section(
        FeatureSettings, {key.name: recipe[key.name] for key in fields(FeatureSettings)}, "", folder
    )
    extractor = Extractor(_same_model(settings.backbone, recipe["revision"]), settings, machine)
    with progress("Extracting features", seconds) as advance:
        [(_, outcome)] = extractor.extract([video], advance)
    if isinstance(outcome, Failed):
        raise InputError(video, outcome.cause, outcome.remedy)
    for note in outcome.notes:
        log.warning("%s: %s.", video, note)
    with tempfile.TemporaryDirectory() as scratch:
        outcome.shard.save(Path(scratch, "features.npz"))
        return np.array(open_shard(Path(scratch, "features.npz")))
