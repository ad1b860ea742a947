"""The studies of sub-actions."""

from pipeline_lib.report.studies.definitions import Arm, Run, Study, against

_FOLDER = "predictions/subactions"
_ALL = Run("subactions", tuple(f"subactions.{name}" for name in ("crossfit", "crossfit_single", "cte", "ude", "asot")))
_EQUAL, _CTE, _UDE, _ASOT = (Arm(name, _ALL, name) for name in ("equal_split", "cte", "ude", "asot"))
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
_NO_LOSS = {f"subactions.ude.{term}_weight": "0" for term in ("reconstruction", "contrast")}
_UNTRAINED = Arm("untrained", Run("ude-untrained", ("subactions.ude",), _NO_LOSS), "ude")

STUDIES = {
    "subactions": Study(
        "Sub-actions, matched per activity",
        (_EQUAL, _CTE, _UDE, _ASOT, *_OTHER_VIEWS, _FUSED),
        (
            *((_OTHER_VIEWS[0].label, arm.label) for arm in (_EQUAL, _ASOT)),
            *((_FUSED.label, arm.label) for arm in (_EQUAL, *_OTHER_VIEWS)),
        ),
        folder=_FOLDER,
    ),
    "ude": Study(
        "The parts of UDE, matched per activity",
        (_EQUAL, _CTE, _UDE, *_UDE_PARTS, _UNTRAINED),
        against(_UDE, *_UDE_PARTS, _UNTRAINED),
        folder=_FOLDER,
    ),
}
