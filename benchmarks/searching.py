"""Text with no training, on short clips that each have an instruction.

python -m benchmarks.searching ROOT [BACKBONE]

ROOT holds a take for each clip, and instructions.csv with `take, instruction`. `ground` is scored on the clips joined
end to end in tens: by whether its surest span has its middle in the right clip, and by the other texts that it rejects.
"""

import csv
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np

from benchmarks.peaks import CROSSVIEW
from benchmarks.shares import share
from pipeline_lib import ground, search
from pipeline_lib.video import sample_frames
from pipeline_lib.video.writing import write_video

JOINED = 10

if __name__ == "__main__":
    root, backbone = Path(sys.argv[1]), next(iter(sys.argv[2:]), None)
    texts = {row["take"]: row["instruction"].strip() for row in csv.DictReader((root / "instructions.csv").open())}
    takes = list(texts)
    found = search(list(texts.values()), root=root, per_take=True, backbone=backbone)
    hits = [take in found.filter(query=text)["take"] for take, text in texts.items()]
    half = len(takes) // 2
    print(f"recall@10: {share(hits, takes)}, and {share(hits[half:], takes[half:])} for the second half of the texts")
    print(f"by chance: {10 / len(takes):.2f}")
    started = time.monotonic()
    query = [CROSSVIEW, "search", f"open the box {uuid.uuid4().hex[:6]}", "--in", str(root)]
    subprocess.run(query + ["--backbone", str(backbone)] * bool(backbone), check=True, capture_output=True)
    print(f"a new query: {time.monotonic() - started:.1f} s", flush=True)

    right, answered, rejected = [], [], []
    for first in range(0, len(takes), JOINED):
        own = takes[first : first + JOINED]
        clips = [list(sample_frames(next((root / take).glob("*.mp4")), 1, (320, 180))) for take in own]
        with tempfile.TemporaryDirectory() as scratch:
            write_video(video := Path(scratch, "joined.mp4"), (frame for clip in clips for frame in clip), 1)
            spans = ground(video, list(texts.values()), backbone=backbone).sort("confidence", descending=True)
        take_at = np.repeat(own, list(map(len, clips)))
        for take in own:
            surest = spans.filter(text=texts[take]).rows()[:1]
            answered.append(bool(surest))
            right.append(any(take_at[int((start + end) / 2)] == take for _, start, end, _ in surest))
        absent = set(texts.values()) - {texts[take] for take in own}
        rejected += [np.mean([text not in spans["text"] for text in absent])]
    sure = np.flatnonzero(answered)
    print(f"ground, in the right clip: {share(right, takes)}; by chance at most {1 / JOINED:.2f}")
    print(f"the same, of the {len(sure)} texts that it answered: {share(np.array(right)[sure], sure)}")
    print(f"texts of other clips that it rejects: {share(rejected, range(len(rejected)))}")
