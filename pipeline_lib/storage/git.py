"""The commits that DVC's experiments need to start from, and to be compared with."""

import subprocess
from pathlib import Path

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log


def git(folder: Path, *arguments: str, check: bool = True) -> str | None:
    """Runs git, and gives what it printed. Without `check`, a failure gives None."""
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if check and done.returncode:
        raise InputError(folder, f"git failed ({done.stderr.strip()})", "Mend that, and commit the folder's files.")
    return None if done.returncode else done.stdout


def commit_files(folder: Path, names: list[str], message: str) -> None:
    """Commits these files and no others, whatever else is staged."""
    for key, stand_in in [("user.name", "crossview"), ("user.email", "crossview@localhost")]:
        if git(folder, "config", key, check=False) is None:
            git(folder, "config", key, stand_in)
            log.warning("git has no %s, which DVC's experiments need, so this workspace uses %r.", key, stand_in)
    git(folder, "add", "--", *names)
    git(folder, "commit", "--quiet", "--message", message, "--", *names)
