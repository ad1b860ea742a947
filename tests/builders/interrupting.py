"""Stopping a running stage, and looking at what it left."""

import contextlib
import os
import signal
import time

import psutil

from tests.builders.servers import wait_for
from tests.builders.videos import write_numbered
from tests.builders.workspace import environment


def interrupt(workspace, command, condition, sign, random, *, whole_group):
    """Soon after the condition holds, signals the stage alone, or everything as a terminal or Slurm does."""
    with (workspace.folder.parent / "interrupted.log").open("w") as log:
        process = psutil.Popen(
            command,
            cwd=workspace.folder,
            env=environment(),
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    wait_for(lambda: condition() or process.poll() is not None)
    time.sleep(random.uniform(0, 0.05))
    family = [process, *process.children(recursive=True)]
    if whole_group:
        os.killpg(process.pid, sign)
    else:
        next(each for each in family if " ".join(each.cmdline()[1:3]).startswith("-m stages.")).send_signal(sign)
    assert process.wait() != 0, "it ended before it was interrupted"
    wait_for(lambda: not any(map(is_alive, family)), 30)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def stored(workspace, kind, suffix):
    return len(list(workspace.folder.glob(f".store/{kind}/*/*{suffix}")))


def videos(root, count, seconds):
    for number in range(count):
        write_numbered(root / f"t{number}/cam.mp4", seconds + number, 1, first=10 * number)
    return root
