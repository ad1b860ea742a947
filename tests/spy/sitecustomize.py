"""On PYTHONPATH, this makes each stage record the modules, parameters and files that it really uses."""

import atexit
import json
import os
import sys
from pathlib import Path


def watch(module):
    sys.path.insert(0, str(Path.cwd()))
    import pyarrow

    from stages.context import Stage

    record = {"command": " ".join(["python", *sys.orig_argv[1:]]), "params": [], "read": []}
    section, native = Stage.section, pyarrow.OSFile

    def note_section(stage, name, kind):
        record["params"].append(name)
        return section(stage, name, kind)

    def note_native(path, mode="r"):
        if mode == "r":
            record["read"].append(path)
        return native(path, mode)

    def note_open(event, arguments):
        if event == "open" and isinstance(arguments[0], str | Path) and arguments[2] & (os.O_WRONLY | os.O_RDWR) == 0:
            record["read"].append(str(arguments[0]))

    def save():
        record["modules"] = [module, *(name for name in sys.modules if name.startswith(("pipeline_lib", "stages")))]
        with Path(os.environ["SPY_LOG"]).open("a") as log:
            log.write(json.dumps(record) + "\n")

    Stage.section, pyarrow.OSFile = note_section, note_native
    sys.addaudithook(note_open)
    atexit.register(save)


if sys.orig_argv[1:2] == ["-m"] and sys.orig_argv[2].startswith("stages."):
    watch(sys.orig_argv[2])
