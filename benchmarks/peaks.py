"""A command's peak memory, with its workers."""

import contextlib
import sys
import time
from pathlib import Path

import psutil

CROSSVIEW = str(Path(sys.executable).with_name("crossview"))


def peak_bytes(command: list[str], *, with_files: bool = True) -> int:
    """Without `with_files`, pages of mapped files do not count: Linux drops those when it needs the room."""
    process = psutil.Popen(command)
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            held = [each.memory_info() for each in [process, *process.children(recursive=True)]]
            peak = max(peak, sum(each.rss - (0 if with_files else each.shared) for each in held))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return peak
