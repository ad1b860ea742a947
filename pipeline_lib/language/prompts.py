"""What is asked of a model that writes text, and what can be made of its reply."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

_JSON_KEYS = {"invariant": "action_caption", "variant": "context_caption"}
_REFUSAL = re.compile(
    r"\W*((i'?m|i am) (so |very )?(sorry|unable|not able|afraid)|i apologi[sz]e|sorry\b|as an ai\b"
    r"|(unfortunately,? )?i (cannot|can ?not|can'?t|won'?t|will not) )",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Question:
    key: str
    """Under which the store keeps the reply."""

    prompt: str
    frames_path: Path | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    refused: bool = False
    """By the server's own account."""


def fill(template: str, **texts: str) -> str:
    """Fills the named slots of a template, once. Any other braces, in a prompt or in a caption, are text."""
    return re.sub(r"\{(" + "|".join(texts) + r")\}", lambda slot: texts[slot[1]], template)


def whole_sentences(text: str) -> str:
    """Drops the unfinished end of a reply that was cut off at the token limit."""
    return text[: text.rindex(". ") + 1] if ". " in text and not text.rstrip().endswith((".", "}", "`")) else text


def sentence_of(reply: Reply) -> str | None:
    """A reply's text without its reasoning block. None for a refusal, or for no words at all."""
    text = " ".join(_answer(reply).split())
    return text if re.search(r"\w", text) and not _REFUSAL.match(text.replace("\u2019", "'")) else None


def captions_of(reply: Reply) -> dict[str, str] | None:
    """Both captions, from the first JSON object of a reply to the joint prompt, fenced or not."""
    text = _answer(reply)
    for brace in re.finditer(r"\{", text):
        try:
            found = json.JSONDecoder(strict=False).raw_decode(text, brace.start())[0]
        except (ValueError, RecursionError):
            continue
        given = {kind: found.get(key) for kind, key in _JSON_KEYS.items()}
        captions = {kind: sentence_of(Reply(value)) for kind, value in given.items() if isinstance(value, str)}
        usable = {kind: caption for kind, caption in captions.items() if caption}
        return usable if len(usable) == len(_JSON_KEYS) else None
    return None


def _answer(reply: Reply) -> str:
    """What a reply says after any reasoning; empty if it refused or never finished reasoning."""
    text = reply.text.rpartition("</think>")[2].encode(errors="replace").decode()
    return "" if reply.refused or "<think>" in text else text
