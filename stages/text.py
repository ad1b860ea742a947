"""What the stages that embed text have in common."""

import json
from collections.abc import Iterable

from pipeline_lib.language.settings import TextSettings
from pipeline_lib.language.text_vectors import embed_texts
from pipeline_lib.storage.vectors import TextVectors
from stages.context import INDEX, Stage


def embed_for_stage(stage: Stage, texts: Iterable[str]) -> TextVectors:
    """Embeds with `text.encoder`, in the way that any models from `transfer.models` were trained with."""
    plain = json.loads((INDEX / "transfer.json").read_bytes())["plain_text_encoder"]
    return embed_texts(texts, stage.section("text", TextSettings), stage.machine, stage.workspace, plain=plain)
