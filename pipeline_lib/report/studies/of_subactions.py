"""The studies of sub-actions."""

from pipeline_lib.report.studies.definitions import Arm, Run, Study, against

_FOLDER = "predictions/subactions"
_ALL = Run("subactions", tuple(f"subactions.{name}" for name in ("crossfit", "crossfit_single", "cte", "ude")))
_EQUAL, _CTE, _UDE = (Arm(name, _ALL, name) for name in ("equal_split", "cte", "ude"))
_FUSED = Arm("crossfit, views by rank", _ALL, "crossfit")
_OTHER_VIEWS = (
    Arm("crossfit, one exo view", _ALL, "crossfit_single"),
    Arm(
        "crossfit, views alike",
        Run("views-alike", ("subactions.crossfit",), {"subactions.crossfit.view_decay": "1"}),
        "crossfit",
    ),
)
_UDE_PARTS = tuple(
    Arm(f"ude, no {part}", Run(f"ude-no-{part}", ("subactions.ude",), {f"subactions.ude.{key}": value}), "ude")
    for part, key, value in [
        ("reconstruction", "reconstruction_weight", "0"),
        ("contrast", "contrast_weight", "0"),
        ("skips", "skips", "false"),
        ("viterbi", "viterbi", "false"),
    ]
)

STUDIES = {
    "subactions": Study(
        "Sub-actions, matched per activity",
        (_EQUAL, _CTE, _UDE, *_OTHER_VIEWS, _FUSED),
        tuple((_FUSED.label, arm.label) for arm in (_EQUAL, *_OTHER_VIEWS)),
        folder=_FOLDER,
    ),
    "ude": Study(
        "The parts of UDE, matched per activity",
        (_EQUAL, _CTE, _UDE, *_UDE_PARTS),
        against(_UDE, *_UDE_PARTS),
        folder=_FOLDER,
    ),
}
