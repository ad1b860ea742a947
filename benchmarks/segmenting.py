"""`crossview segment` on random features of Breakfast's size, and how its method's time grows with a video's length."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.peaks import CROSSVIEW, peak_bytes
from pipeline_lib.methods.crossfit.model import fit_crossfit
from pipeline_lib.methods.segmentation import Recording, Track

VIDEOS, FRAMES, DIM = 1712, 3_600_000, 64
STEPS = {
    "cereals": 5,
    "coffee": 7,
    "friedegg": 9,
    "juice": 8,
    "milk": 5,
    "pancake": 14,
    "salat": 8,
    "sandwich": 9,
    "scrambledegg": 12,
    "tea": 7,
}


def performance(looks: np.ndarray, frames: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Steps of uneven length, faint under noise that drifts."""
    labels = np.searchsorted(random.dirichlet(np.full(len(looks), 2.0)).cumsum()[:-1], np.arange(frames) / frames)
    drift = random.normal(size=(40, DIM))[np.arange(frames) * 40 // frames]
    return (0.3 * looks[labels] + drift + random.normal(size=(frames, DIM))).astype(np.float32), labels


def write_set(root: Path, random: np.random.Generator) -> None:
    looks = {activity: random.normal(size=(steps, DIM)) for activity, steps in STEPS.items()}
    activities = np.resize(list(STEPS), VIDEOS)
    lengths = np.array([STEPS[activity] ** 2 for activity in activities]) * random.uniform(0.3, 1.7, VIDEOS)
    for folder in ("features", "groundTruth"):
        (root / folder).mkdir()
    for number, (activity, share) in enumerate(zip(activities, lengths / lengths.sum(), strict=True)):
        (features, labels) = performance(looks[activity], round(share * FRAMES), random)
        name = f"P{number}_cam01_{activity}"
        np.save(root / "features" / name, features)
        (root / "groundTruth" / name).write_text("".join(f"step{label}\n" for label in labels))


if __name__ == "__main__":
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        write_set(Path(scratch), random)
        started = time.perf_counter()
        peak = peak_bytes([CROSSVIEW, "segment", scratch, "--out", f"{scratch}/out"])
        print(f"Breakfast's size, with both controls: {time.perf_counter() - started:.0f} s, peak {peak / 1e9:.1f} GB")
    looks = random.normal(size=(8, DIM))
    for frames in (2_000, 2_000, 20_000, 200_000, 400_000):  # the first pays for imports
        recordings = [Recording(str(n), (Track(performance(looks, frames, random)[0]),)) for n in range(8)]
        started = time.perf_counter()
        fit_crossfit(recordings, len(looks))
        print(f"Eight videos of {frames:,} frames: {time.perf_counter() - started:.1f} s", flush=True)
