"""The time and the peak memory of `crossview label`.

python -m benchmarks.labelling         on 125 to 1,000 generated takes of five minutes, with ready-made features
python -m benchmarks.labelling ROOT    on a data set, whose val takes lose their steps; from nothing, and then again
"""

import csv
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peaks import CROSSVIEW, peak_bytes

SECONDS, RATE, DIM, STEPS = 300, 4, 256, 12


def write_takes(root: Path, count: int) -> None:
    """Two cameras each. Every other take is labelled, so that both learning and labelling grow."""
    random = np.random.default_rng(0)
    looks = random.normal(size=(2, STEPS, DIM))
    lines = ["take,start,end,label"]
    for take in range(count):
        ends = np.append(np.sort(random.choice(np.arange(1, SECONDS), 19, replace=False)), SECONDS)
        steps = random.integers(STEPS, size=len(ends))
        (root / f"t{take}").mkdir(parents=True)
        for camera, look in enumerate(looks):
            rows = look[steps.repeat(RATE * np.diff(ends, prepend=0))]
            np.save(root / f"t{take}/cam{camera}.npy", (rows + 8 * random.normal(size=rows.shape)).astype(np.float16))
        lines += [f"t{take},{a},{b},step {step}" for a, b, step in zip([0, *ends], ends, steps, strict=False)] * (
            take % 2
        )
    (root / "steps.csv").write_text("\n".join(lines), encoding="utf-8")


def link_without_val_steps(source: Path, root: Path) -> None:
    root.mkdir()
    for path in source.resolve().iterdir():
        if path.name != "steps.csv":
            (root / path.name).symlink_to(path)
    takes = csv.DictReader((source / "takes.csv").read_text("utf-8").splitlines())
    val = {take["take"] for take in takes if take["split"] == "val"}
    lines = (source / "steps.csv").read_text("utf-8").splitlines()
    (root / "steps.csv").write_text("\n".join(line for line in lines if line.split(",")[0] not in val), "utf-8")


def report(title: str, root: Path, *options: str) -> None:
    started = time.monotonic()
    peak = peak_bytes([CROSSVIEW, "label", str(root), "--out", str(root.with_name("out")), *options])
    print(f"{title}: {time.monotonic() - started:.0f} s, peak {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    for source in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            link_without_val_steps(Path(source), root := Path(scratch, "root"))
            report(f"{source}, with extraction", root)
            report(f"{source}, again", root)
    for count in () if sys.argv[1:] else (125, 250, 500, 1000):
        with tempfile.TemporaryDirectory() as scratch:
            write_takes(root := Path(scratch, "root"), count)
            (params := Path(scratch, "params.yaml")).write_text(f"dataset: {{features: {{rows_per_second: {RATE}}}}}")
            report(f"{count} takes", root, "--params", str(params))
