"""Films of a patterned square that wanders over a patterned floor."""

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

RATE = 8


def wandering(seed, seconds):
    """(frames, 2) places from 0 to 1, at a speed that keeps changing."""
    random = np.random.default_rng(seed)
    angle = (0.5 * gaussian_filter1d(random.normal(size=seconds * RATE), 1.5).clip(min=-0.1) + 0.07).cumsum() * 1.5
    return 0.5 + 0.4 * np.column_stack([np.cos(angle), np.sin(angle)])


def film(path, seed, side=16, shake=0):
    """uint8 (frames, 72, 96, 3). `shake` is the most pixels by which the camera is off in a frame."""
    random = np.random.default_rng(seed)
    floor = (120 + 120 * gaussian_filter(random.normal(size=(80, 104, 3)), (1.5, 1.5, 0))).clip(0, 255)
    pattern = random.integers(0, 2, (side // 2, side // 2, 1)).repeat(2, 0).repeat(2, 1) * 255
    frames = []
    for top, left in (4 + path * [72 - side, 96 - side]).astype(int):
        frame = floor.astype(np.uint8)
        frame[top : top + side, left : left + side] = pattern
        down, right = 4 + random.integers(-shake, shake + 1, 2)
        frames.append(frame[down : down + 72, right : right + 96])
    return np.array(frames)
