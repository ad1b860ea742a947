"""The studies of PRISM."""

from pipeline_lib.report.studies.definitions import Arm, Run, Study, against

_RETRIEVAL = "predictions/retrieval"


def _prism(label: str, name: str, changes: dict[str, str]) -> Arm:
    return Arm(label, Run(name, ("prism.prism",), changes), "prism")


def _on_either_input(title: str, task: str, control: str, model: str) -> Study:
    arms = Arm(f"{model} on the backbone", _ON_FEATURES, model), Arm(f"{model} on PRISM", _ON_PRISM, model)
    title = f"{title} on the invariant stream"
    return Study(title, (Arm(control, _ON_FEATURES, control), *arms), against(*arms), folder=f"predictions/{task}")


_NO_TIME, _UNIFIED = {"prism.temporal_weight": "0"}, {"prism.network.decomposed": "false"}
_WHOLE = _prism("decomposed + temporal", "prism", {})
_PARTS = (
    _prism("unified", "unified-no-time", _UNIFIED | _NO_TIME),
    _prism("unified + temporal", "unified", _UNIFIED),
    _prism("decomposed", "no-time", _NO_TIME),
)
_GAINS = (*against(_PARTS[1], _WHOLE), *against(_PARTS[2], _WHOLE))
_CHANCE, _CLOCK, _BACKBONE = (Arm(name, _WHOLE.run, name) for name in ("chance", "frame_number", "backbone"))
_VIEWS = Arm("ego and exo", _WHOLE.run, "prism"), _prism("exo only", "prism-exo", {"prism.clips.views": "exo"})
_CAPTIONS = (
    _prism("annotations", "annotations", {"caption.max_model_clips": "0"}),
    _prism("model", "model-captions", {"caption.max_model_clips": "null"}),
)
_USERS = ("grounding.dense", "recognition.plain", "subactions.crossfit")
_ON_FEATURES = Run("on-features", _USERS, {"input": "features"})
_ON_PRISM = Run("on-prism", (*_USERS, "prism.prism"), {"input": "prism"})

_DIRECT = Arm("prism_direct", Run("prism-direct", ("prism.prism_direct",)), "prism_direct")
_BESIDE_DIRECT = (_CHANCE, _BACKBONE, _PARTS[1], _WHOLE, _DIRECT)
_JOINED = tuple(Arm(f"{arm.label}, both streams", arm.run, f"{arm.model}_joined") for arm in (_WHOLE, _DIRECT))

STUDIES = {
    "direct_moment": Study(
        "Finding the same moment in another view",
        (*_BESIDE_DIRECT, *_JOINED),
        against(_PARTS[1], _WHOLE, _DIRECT, *_JOINED),
        folder=_RETRIEVAL,
    ),
    "direct_step": Study(
        "Finding the same step in another take",
        _BESIDE_DIRECT,
        against(_PARTS[1], _WHOLE, _DIRECT),
        folder="evaluation/retrieval/steps",
    ),
    "objectives_retrieval": Study(
        "Retrieval by each of PRISM's objectives", (_CHANCE, _BACKBONE, *_PARTS, _WHOLE), _GAINS, folder=_RETRIEVAL
    ),
    "objectives_phases": Study(
        "Phases over time by each of PRISM's objectives",
        (_CHANCE, _CLOCK, _BACKBONE, *_PARTS, _WHOLE),
        _GAINS,
        folder="evaluation/retrieval/phases",
    ),
    "views": Study(
        "The views that PRISM trains on", (_CHANCE, _BACKBONE, *_VIEWS), against(*_VIEWS), folder=_RETRIEVAL
    ),
    "captions": Study(
        "The source of PRISM's captions",
        (*(Arm(name, _CAPTIONS[0].run, name) for name in ("chance", "backbone")), *_CAPTIONS),
        against(*_CAPTIONS),
        folder=_RETRIEVAL,
    ),
    "input_grounding": _on_either_input("Grounding", "grounding", "prior", "dense"),
    "input_recognition": _on_either_input("Recognition", "recognition", "majority", "plain"),
    "input_subactions": _on_either_input("Sub-actions", "subactions", "equal_split", "crossfit"),
}
