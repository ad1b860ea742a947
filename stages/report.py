"""Merges the scores and the problems of all stages."""

from pipeline_lib.report.merging import ALL_PROBLEMS, merge_problems, merge_scores
from pipeline_lib.report.summary import headline_metrics, summary_lines
from pipeline_lib.runtime.progress import counted, log, run_program
from pipeline_lib.storage.files import write_json
from pipeline_lib.storage.schemas import SCORES
from pipeline_lib.storage.tables import write_table
from stages.context import DATA

_RESULTS = DATA / "results"


def main() -> None:
    scores, problems = merge_scores(DATA / "evaluation"), merge_problems(DATA / "problems")
    write_table(_RESULTS / "scores.parquet", scores, SCORES)
    write_table(_RESULTS / "problems.parquet", problems, ALL_PROBLEMS)
    write_json(_RESULTS / "metrics.json", headline_metrics(scores))
    log.info("%s", "\n".join(summary_lines(scores)))
    if problems:
        stages = ", ".join(dict.fromkeys(problem["stage"] for problem in problems))
        log.warning("%s (%s): see data/results/problems.parquet.", counted(len(problems), "problem"), stages)


if __name__ == "__main__":
    run_program(main)
