"""What a person sees while work goes on: messages always, and a bar on a terminal."""

import atexit
import gc
import io
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pipeline_lib.runtime.errors import InputError, Problem

log = logging.getLogger("crossview")

Advance = Callable[[float], None]

_PROBLEMS_SHOWN = 8
_QUIET_SECONDS = 60


@contextmanager
def progress(description: str, total: float) -> Iterator[Advance]:
    """Yields a function that advances a bar, with the time left, by an amount. A log file gets a line a minute."""
    if not sys.stderr.isatty() or not total or log.level > logging.INFO:
        yield _in_lines(description, total)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


def _in_lines(description: str, total: float) -> Advance:
    """Reports progress as a line of the log each minute."""
    started = said = done = 0.0

    def advance(amount: float) -> None:
        nonlocal started, said, done
        if not done:  # the time before this went to loading a model
            started = said = time.monotonic()
        done += amount
        if (now := time.monotonic()) > said + _QUIET_SECONDS and 0 < done < total:
            said = now
            minutes_left = (now - started) * (total / done - 1) / 60
            log.info("%s: %.0f%%, about %d min left.", description, 100 * done / total, math.ceil(minutes_left))

    return advance


def counted(number: int, noun: str) -> str:
    """A number with its noun: `1 take`, `1,200 takes`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sized(size_bytes: float) -> str:
    """A size for people to read: `1.5 GB`."""
    unit, scale = next(((u, s) for u, s in (("TB", 1e12), ("GB", 1e9)) if size_bytes >= s), ("MB", 1e6))
    return f"{size_bytes / scale:.1f} {unit}"


def summarize_problems(problems: Sequence[Problem], listed_in: str) -> None:
    """Logs the first few problems, and where all of them are listed."""
    if not problems:
        return
    log.warning("%s, all listed in %s:", counted(len(problems), "problem"), listed_in)
    for problem in problems[:_PROBLEMS_SHOWN]:
        log.warning("  %s", problem)
    if len(problems) > _PROBLEMS_SHOWN:
        log.warning("  and %d more", len(problems) - _PROBLEMS_SHOWN)


class _CurrentStderr(logging.Handler):
    """Looks `sys.stderr` up for each message, because a progress bar replaces it while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def run_program(work: Callable[[], object]) -> None:
    """Runs a stage or a command, so that a fault which the user can mend ends in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that cannot show a user's name must not end the run
        sys.stdout.reconfigure(errors="backslashreplace")
    log.handlers = [_CurrentStderr()]
    log.setLevel(logging.INFO)
    log.propagate = False
    # Importing torch makes a million objects. Looking through them less often, and not at the end, saves a second.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        work()
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        if not error.strerror:
            raise
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {where}{error.strerror}. Check the path, its permissions and the free space.")
    except KeyboardInterrupt:
        sys.exit(130)
