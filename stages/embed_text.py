"""A vector for every distinct caption."""

from pipeline_lib.language.settings import TextSettings
from pipeline_lib.language.text_vectors import embed_texts
from pipeline_lib.storage import schemas
from pipeline_lib.storage.tables import read_table
from stages.context import CAPTIONS, DATA, Stage, run_stage


def main(stage: Stage) -> None:
    captions = read_table(CAPTIONS, schemas.CAPTIONS)
    texts = captions["invariant"].to_pylist() + captions["variant"].to_pylist()
    vectors = embed_texts(texts, stage.section("text", TextSettings), stage.machine, stage.workspace)
    vectors.write(DATA / "text/captions.parquet")


if __name__ == "__main__":
    run_stage("embed_text", main)
