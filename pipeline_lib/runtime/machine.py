"""Settings that depend on the machine, and that DVC therefore does not track."""

from dataclasses import dataclass
from typing import Literal

from pipeline_lib.runtime.bounds import bounded
from pipeline_lib.runtime.workers import usable_cores


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    device: str
    workers: int | Literal["auto"]
    batch_size: int = bounded(ge=1)
    stall_seconds: float = bounded(gt=0)
    store: str = bounded(min_length=1)

    def __post_init__(self) -> None:
        if self.workers != "auto" and self.workers < 1:
            raise ValueError("workers must be auto, or 1 or more")
        kind, _, number = self.device.partition(":")
        if kind not in ("auto", "cpu", "cuda", "mps") or (number and not number.isdigit()):
            raise ValueError("device must be auto, cpu, cuda, cuda:N or mps")

    @property
    def worker_count(self) -> int:
        return usable_cores() if self.workers == "auto" else self.workers
