"""Data sets of ready-made features, which need no decoding."""

import numpy as np

from tests.builders.workspace import Workspace

LEARNING = {"epochs": 40, "min_updates": 0, "batch_size": 16}


def feature_set(root, labels=("cut", "stir", "pour"), cameras=("head", "a", "b"), takes=8, seed=0, ordered=False):
    """Ready-made features that show the step through noise. Takes last under 30 s, and their steps are in any order."""
    random, steps = np.random.default_rng(seed), ["take,start,end,label"]
    for take in range(takes):
        order, lengths = random.permutation(len(labels)), random.integers(4, 10, len(labels))
        order = np.sort(order) if ordered else order
        steps += [
            f"t{take},{end - n},{end},{labels[step]}"
            for step, n, end in zip(order, lengths, lengths.cumsum(), strict=True)
        ]
        (root / f"t{take}").mkdir(parents=True)
        for camera in cameras:
            np.save(
                root / f"t{take}/{camera}.npy",
                np.eye(6)[order.repeat(lengths)] + random.normal(0, 0.2, (lengths.sum(), 6)),
            )
    (root / "steps.csv").write_text("\n".join(steps))
    (root / "takes.csv").write_text(
        "take,split\n" + "".join(f"t{n},{'val' if n < 3 else 'train'}\n" for n in range(takes))
    )
    np.savez(root / "text.npz", **dict(zip(labels, np.eye(6), strict=False)))
    return root


def on_features(folder, tiny, root, ego="head"):
    workspace = Workspace(folder, tiny, root)
    workspace.set(
        dataset={"features": {"rows_per_second": 1, "step_text": "text.npz"}, "ego_camera": ego},
        align={"training": LEARNING},
        grounding={"dense": {"training": LEARNING}},
        recognition={"training": LEARNING | {"learning_rate": 0.01}},
    )
    return workspace
