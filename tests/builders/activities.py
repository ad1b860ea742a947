"""Videos of an activity, as features that show each step through noise."""

import numpy as np

from pipeline_lib.methods.segmentation import Recording, Track


def performances(order="fixed", videos=8, steps=5, noise=0.7, seed=0):
    """(features, labels) for each video. Steps differ in length, some are skipped, and each video has an offset."""
    random = np.random.default_rng(seed)
    looks, usual, made = random.normal(size=(steps, 12)), random.uniform(8, 40, steps), []
    for _ in range(videos):
        own = np.flatnonzero(random.random(steps) > 0.15)
        own = own if order == "fixed" else np.append(random.permutation(own), random.integers(steps))
        labels = own.repeat((usual[own] * random.uniform(0.6, 1.4, len(own))).astype(int))
        made.append((looks[labels] + random.normal(0, 3, 12) + random.normal(0, noise, (len(labels), 12)), labels))
    return made


def recordings(made):
    return [Recording(str(number), (Track(features),)) for number, (features, _) in enumerate(made)]


def write_layout(root, made, name="P{:02}_cam01_P03_tea"):
    """As the unsupervised methods have it."""
    for folder in ("features", "groundTruth"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for number, (features, labels) in enumerate(made):
        np.savetxt(root / f"features/{name.format(number)}.txt", features)
        (root / "groundTruth" / name.format(number)).write_text("".join(f"step{label}\n" for label in labels))
    return root
