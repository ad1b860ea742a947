"""Asking a model for one clip's two captions, and asking again where they leak."""

from dataclasses import dataclass, field
from typing import Any

from pipeline_lib.language.asking import Asker
from pipeline_lib.language.clips import Clip
from pipeline_lib.language.leaks import Leak, measure_leaks
from pipeline_lib.language.prompts import Question, Reply, captions_of, fill, sentence_of
from pipeline_lib.language.settings import CaptionSettings
from pipeline_lib.video.stills import StillsOrder

KINDS = ("invariant", "variant")


@dataclass
class Interview:
    clip: Clip
    stills: StillsOrder
    settings: CaptionSettings
    captions: dict[str, str] = field(default_factory=dict)
    """The cleanest so far, by kind."""

    replies: list[dict[str, Any]] = field(default_factory=list)
    _banned: dict[str, set[str]] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return len(self.captions) == len(KINDS)

    @property
    def leaks(self) -> dict[str, Leak]:
        return measure_leaks(**self.captions)

    @property
    def leaking(self) -> list[str]:
        return [kind for kind, leak in self.leaks.items() if leak.share > self.settings.leak_limit]

    def questions(self, attempt: int, asker: Asker) -> dict[str, Question]:
        """By what each asks for: a kind of caption, or `both`."""
        settings = self.settings
        kinds = list(KINDS) if attempt == 0 else self.leaking if self.is_complete else []
        questions = {}
        for asked_for in ["both"] if settings.joint_prompt and kinds else kinds:
            parts = [settings.joint_prompt or getattr(settings, f"{asked_for}_prompt")]
            if settings.hint_prompt and self.clip.source == "annotations" and asked_for != "variant":
                parts.append(fill(settings.hint_prompt, hint=self.clip.invariant or ""))
            if attempt:
                banned = self._banned.setdefault(asked_for, set())
                banned.update(word for kind in kinds if asked_for in (kind, "both") for word in self.leaks[kind].words)
                parts.append(fill(settings.retry_prompt, words=", ".join(sorted(banned))))
            prompt = " ".join(parts)
            questions[asked_for] = Question(asker.key(self.stills.path.stem, prompt), prompt, self.stills.path)
        return questions

    def hear(self, asked_for: str, attempt: int, key: str, reply: Reply) -> None:
        if asked_for == "both":
            heard = captions_of(reply) or {}
        else:
            heard = {asked_for: sentence} if (sentence := sentence_of(reply)) else {}
        said = {"asked_for": asked_for, "attempt": attempt, "key": key, "usable": bool(heard)}
        self.replies.append(self.clip.place | said | vars(reply))
        for kind, caption in heard.items():
            if attempt == 0 or measure_leaks(**self.captions | {kind: caption})[kind].share < self.leaks[kind].share:
                self.captions[kind] = caption
