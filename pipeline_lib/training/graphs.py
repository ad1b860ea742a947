"""Updates replayed as CUDA graphs. At small batches a GPU spends its time waiting for kernels to be launched."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pipeline_lib.runtime.devices import inference_dtype, upload
from pipeline_lib.runtime.progress import log
from pipeline_lib.training import ranks
from pipeline_lib.training.objective import Capturable, Objective, Step, Terms
from pipeline_lib.training.updating import Updater

_WARM_UP_UPDATES = 3  # libraries and the optimizer must have made their buffers before a capture

_Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    batch: dict[str, torch.Tensor]
    terms: Terms


def can_capture(device: torch.device) -> bool:
    """float16's gradient scaler and other ranks both need the host between kernels."""
    return device.type == "cuda" and inference_dtype(device) == torch.bfloat16 and ranks.count() == 1


class GraphUpdater(Updater):
    """Forward, backward, clipping and the optimizer are one graph for each shape of batch."""

    def __init__(self, model: torch.nn.Module, objective: Objective, weight_decay: float) -> None:
        super().__init__(model, objective, weight_decay)
        assert isinstance(objective, Capturable)
        self._capturable, self._rate = objective, torch.zeros((), device=self._device)
        self._recordings: dict[_Shapes, _Recording] = {}
        self._met, self._gave_up = Counter[_Shapes](), False
        self._stream = torch.cuda.Stream(self._device)

    def update(self, steps: Sequence[Step], learning_rate: float) -> Terms:
        [step] = steps
        for group in self.optimizer.param_groups:  # a restored checkpoint replaces the groups
            group["lr"], group["capturable"] = self._rate, True
        self._rate.fill_(learning_rate)
        batch = {key: upload(array, self._device) for key, array in self._capturable.draw(step, padded=True).items()}
        shapes = tuple(tuple(tensor.shape) for tensor in batch.values())
        self._met[shapes] += 1
        with torch.cuda.device(self._device):
            if shapes not in self._recordings and self._met[shapes] > _WARM_UP_UPDATES and not self._gave_up:
                self._record(shapes, batch)
            if (recording := self._recordings.get(shapes)) is None:
                return self._run_aside(batch)
            for key, tensor in batch.items():
                recording.batch[key].copy_(tensor)
            recording.graph.replay()
        return recording.terms

    def _run(self, batch: dict[str, torch.Tensor]) -> Terms:
        self.optimizer.zero_grad()
        terms = self._backward(lambda: self._capturable.terms(batch), 1)
        self._descend()
        return terms

    def _run_aside(self, batch: dict[str, torch.Tensor]) -> Terms:
        """On the stream that a capture will use."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            terms = self._run(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return terms

    def _record(self, shapes: _Shapes, batch: dict[str, torch.Tensor]) -> None:
        graph, held = torch.cuda.CUDAGraph(), {key: tensor.clone() for key, tensor in batch.items()}
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                terms = self._run(held)
        except RuntimeError as error:
            self._gave_up = True
            log.warning("Training goes on without a CUDA graph, which is slower: %s", str(error).splitlines()[0])
        else:
            self._recordings[shapes] = _Recording(graph, held, terms)
