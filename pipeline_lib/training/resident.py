"""Keeping a corpus's features where batches are gathered from them fastest."""

import numpy as np
import torch

from pipeline_lib.runtime.progress import log, sized

_SHARE_OF_FREE_MEMORY = 0.5


def resident(features: np.ndarray, device: torch.device) -> torch.Tensor:
    """On a GPU if they fit there with room to train; else where they are, mapped from the disk."""
    tensor = torch.from_numpy(features)
    if device.type != "cuda":
        return tensor
    if features.nbytes > _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]:
        log.info("The features (%s) do not fit on the GPU, so each batch is copied there.", sized(features.nbytes))
        return tensor
    return tensor.to(device)
