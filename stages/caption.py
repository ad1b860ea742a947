"""A view-invariant and a view-variant caption for every clip."""

from pipeline_lib.datasets.catalog import read_index
from pipeline_lib.language.captions import write_captions
from pipeline_lib.language.clips import list_clips
from pipeline_lib.language.settings import CaptionSettings
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import write_table
from stages.context import CAPTIONS, INDEX, REPLIES, Stage, run_stage


def main(stage: Stage) -> None:
    settings = stage.section("caption", CaptionSettings)
    clips = list_clips(read_index(INDEX, "takes", "views", "steps", "narrations"), settings.window_seconds)
    captioned = write_captions(stage.root, clips, settings, stage.machine, stage.store, stage.workspace)
    stage.problems += captioned.problems
    write_table(CAPTIONS, captioned.captions, schemas.CAPTIONS)
    write_table(REPLIES, captioned.replies, schemas.REPLIES)


if __name__ == "__main__":
    run_stage("caption", main)
