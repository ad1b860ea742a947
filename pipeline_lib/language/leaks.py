"""How far a caption strays into the other's subject, by its words. English only, and a rough measure."""

import re
from dataclasses import dataclass


def _stem(word: str) -> str:
    stem = re.sub(r"(?<=\w{3})(ing|ed|es|(?<!s)s)$", "", word)
    return re.sub(r"(\w)\1$", r"\1", stem.removesuffix("e"))


def _stems(words: str) -> frozenset[str]:
    return frozenset(map(_stem, words.split()))


_FUNCTION_WORDS = _stems(
    "a an the and or but of to in on at by for from with within into onto over under above below near next behind "
    "between around as is are was were be being been it its this that these those there their they he she his her "
    "has have having which who what while where no not some any each other also both very one two three several "
    "appears seems likely possibly suggesting indicating shows showing depicts captures features featuring including "
    "image images video frame frames picture visible seen can"
)
_OF_SETTINGS = _stems(
    "camera viewpoint view angle perspective shot close-up overhead first-person third-person egocentric background "
    "backdrop foreground scene setting environment surroundings room kitchen workshop garage office lab laboratory "
    "gym court studio bedroom bathroom indoor outdoor wall floor ceiling window lighting lit dim bright shadow "
    "daylight sunlight blurred blurry"
)
_OF_ACTIONS = _stems(
    "hand finger gripper hold held pick put grab grasp grip lift pour cut chop slice stir mix wipe wash push pull "
    "press reach throw catch kick play cook eat drink write use using doing manipulate interact prepare repair"
)
_OF_EITHER = _stems(  # who and what is there, how it looks, and words that only look like verbs
    "person man woman people someone left right front side top middle centre center table desk counter bench surface "
    "white black grey gray red green blue yellow brown orange purple pink small large light wooden metal "
    "standing sitting facing looking wearing hanging lying resting containing providing casting creating giving "
    "coming building dining living painting clothing shelving flooring railing something anything nothing "
    "thing morning evening during"
)
_NEVER_ACTIVE, _ONLY_OF_SETTINGS = _OF_SETTINGS | _OF_EITHER, _OF_SETTINGS - _OF_EITHER


@dataclass(frozen=True)
class Leak:
    """The words of a caption that belong in the other one."""

    share: float
    """Of the caption's content words."""

    words: list[str]


def measure_leaks(invariant: str, variant: str) -> dict[str, Leak]:
    """An invariant caption leaks by naming the camera, the place or the light. A variant one leaks by naming an
    action, or a tool or object that the invariant one has."""
    of_action, of_setting = _content(invariant), _content(variant)
    taken = {_stem(word) for word in of_action}
    active = [
        word
        for word in of_setting
        if (stem := _stem(word)) not in _NEVER_ACTIVE
        and (stem in _OF_ACTIONS or stem in taken or re.fullmatch(r"\w{3,}ing", word))
    ]
    placed = [word for word in of_action if _stem(word) in _ONLY_OF_SETTINGS]
    return {
        kind: Leak(len(foreign) / max(1, len(content)), sorted(set(foreign)))
        for kind, foreign, content in [("invariant", placed, of_action), ("variant", active, of_setting)]
    }


def _content(text: str) -> list[str]:
    """A text's words, less the function words."""
    words = re.findall(r"[^\W\d_]+(?:-[^\W\d_]+)*", text.casefold())
    return [word for word in words if len(word) > 1 and _stem(word) not in _FUNCTION_WORDS]
