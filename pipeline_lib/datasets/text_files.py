"""The text of a file, in the encodings that editors and spreadsheets save."""

from pathlib import Path

from pipeline_lib.runtime.errors import InputError

MAX_TEXT_BYTES = 1 << 30

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    """Reads a text file, with every kind of line end as a newline."""
    if not path.is_file():
        raise InputError(path, "there is no such file", "Check the path.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(path, "it is larger than the limit of 1 GiB for a text file", "Split or thin it.")
    content = path.read_bytes()
    text = content.decode() if content.isascii() and b"\0" not in content else _guessed(content)
    if text is None or "\0" in text:
        raise InputError(path, "it is not text in UTF-8, UTF-16 or Windows-1252", "Save it as UTF-8 text.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _guessed(content: bytes) -> str | None:
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0)
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    return None if best is None else str(best)
