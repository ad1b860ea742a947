"""The text of a file, in the encodings that editors and spreadsheets save."""

from pathlib import Path

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log

MAX_TEXT_BYTES = 1 << 30

SAVE_AS_UTF8 = "If that is not what you typed, save the file as UTF-8."


def read_text(path: Path, notes: list[str] | None = None) -> str:
    """Reads a text file, with every kind of line end as a newline.

    A legacy encoding cannot be told for sure. So it is named, with a sample: in `notes`, or else in the log.
    """
    from bs4.dammit import UnicodeDammit

    if not path.is_file():
        raise InputError(path, "there is no such file", "Check the path.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(path, "it is larger than the limit of 1 GiB for a text file", "Split or thin it.")
    decoded = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "windows-1252"])
    text = (decoded.unicode_markup or "").lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text or (text and decoded.contains_replacement_characters):
        raise InputError(path, "it is not text in UTF-8, UTF-16 or Windows-1252", "Save it as UTF-8 text.")
    if not (encoding := decoded.original_encoding or "utf-8").startswith("utf"):
        samples = [line.strip()[:60] for line in text.split("\n") if not line.isascii()][:2]
        note = f"it is not UTF-8, and was read as {encoding}, which gives {' and '.join(map(repr, samples))}"
        if notes is None:
            log.warning("%s: %s. %s", path, note, SAVE_AS_UTF8)
        else:
            notes.append(note)
    return text
