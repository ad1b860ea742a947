"""Merges the scores and the problems of all stages, and writes the page."""

from pipeline_lib.datasets.catalog import read_index
from pipeline_lib.datasets.settings import PoseSettings
from pipeline_lib.evaluation.scores import NOTES
from pipeline_lib.evaluation.verdicts import read_verdicts
from pipeline_lib.report import summary
from pipeline_lib.report.page.sources import Sources
from pipeline_lib.report.page.writing import render_page
from pipeline_lib.report.summary import ALL_PROBLEMS, merge_problems, merge_scores
from pipeline_lib.runtime.progress import counted, log, run_program
from pipeline_lib.storage.files import write_json, write_text
from pipeline_lib.storage.schemas import SCORES
from pipeline_lib.storage.tables import write_table
from stages.context import DATA, DEMO_ROOT, INDEX, Stage

_RESULTS, _PAGE = DATA / "results", DATA / "report/index.html"


def main(stage: Stage) -> None:
    scores, measures = (merge_scores(DATA / "evaluation", name) for name in ("scores", "measures"))
    problems = merge_problems(DATA / "problems")
    catalog = read_index(INDEX, "takes", "views", "steps", "pose_files")
    write_table(_RESULTS / "scores.parquet", scores, SCORES)
    write_table(_RESULTS / "measures.parquet", measures, SCORES)
    write_json(_RESULTS / "metrics.json", summary.headline_metrics(scores))
    write_text(_RESULTS / "headlines.csv", summary.headline_csv(scores))

    sources = Sources(DATA, stage.root, catalog, stage.machine, stage.store)
    poses, hand_distance = stage.section("poses", PoseSettings), stage.section("ranking.hand_distance", float)
    verdicts = read_verdicts(sorted(DATA.glob("evaluation/*")))
    beaten = [sentence for sentences in verdicts.values() for sentence in sentences]
    notes = [
        line for path in sorted(DATA.glob(f"evaluation/*/{NOTES}")) for line in path.read_text("utf-8").splitlines()
    ]
    is_simulated = stage.root == DEMO_ROOT
    write_text(
        _PAGE,
        render_page(
            sources, scores + measures, problems, poses, hand_distance, beaten, notes, is_simulated=is_simulated
        ),
    )
    problems += [{"stage": "report"} | vars(problem) for problem in sources.problems]
    write_table(_RESULTS / "problems.parquet", problems, ALL_PROBLEMS)

    log.info("%s", "\n".join(summary.score_lines(summary.headlines(scores), "task", "model", "metric") + notes))
    for sentence in beaten:
        log.warning("%s", sentence)
    if problems:
        stages = ", ".join(dict.fromkeys(problem["stage"] for problem in problems))
        log.warning("%s (%s): see data/results/problems.parquet.", counted(len(problems), "problem"), stages)
    log.info("Open %s in a browser.", _PAGE)


if __name__ == "__main__":
    run_program(lambda: main(Stage("report")))  # not by run_stage: data/problems is among what it reads
