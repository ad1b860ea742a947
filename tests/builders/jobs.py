"""Work for the worker processes, which must be importable."""

import errno
import os
import time

from pipeline_lib.features import decoding
from pipeline_lib.runtime.errors import InputError


def misbehave(job):
    print("a library's chatter")
    yield os.getpid()
    if job == "crash":
        os.abort()
    if job == "hang":
        time.sleep(600)
    if job == "refuse":
        raise InputError("file", "it is bad", "Mend it.")
    if job == "full":
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if job == "bug":
        raise ZeroDivisionError("oops")
    yield from range(job)


def decode_or_die(job):
    """Like the real decoder, but gives up part-way on files with these names."""
    for item in decoding.decode(job):
        yield item
        if job.path.stem in ("crash", "hang"):
            list(misbehave(job.path.stem))
