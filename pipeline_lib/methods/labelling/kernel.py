"""Kernel ridge regression from a row, with its context, to its class. It learns well from very few takes."""

from dataclasses import dataclass

import numpy as np
import torch

_RIDGE = 0.3
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class KernelClassifier:
    support: np.ndarray
    """(n, dim) training rows, as float16 unit vectors."""

    weights: np.ndarray
    """(n, classes)."""

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """From (rows, dim) to (rows, classes) scores, which estimate by least squares how far each class
        is above its usual share."""
        support = torch.from_numpy(self.support).float()
        parts = _unit(rows).split(_ROWS_AT_ONCE)
        return torch.cat([_kernel(part, support) @ torch.from_numpy(self.weights) for part in parts]).numpy()


def fit_kernel(
    rows: np.ndarray, labels: np.ndarray, classes: int, fold_of: np.ndarray, folds: int
) -> tuple[KernelClassifier, list[KernelClassifier]]:
    """The classifier of all (n, dim) rows, and for each fold the one that never saw it. One inversion gives all."""
    support = _unit(rows).half()
    gram = _kernel(support.float(), support.float())
    gram.diagonal().add_(_RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    targets = torch.from_numpy(np.eye(classes, dtype=np.float32)[labels])
    weights = inverse @ (targets - targets.mean(dim=0))
    without = []
    for fold in range(folds):
        own = torch.from_numpy(np.flatnonzero(fold_of == fold))
        columns = inverse[:, own]
        without.append(weights - columns @ torch.linalg.solve(columns[own], weights[own]))
    whole, *others = (KernelClassifier(support.numpy(), each.numpy()) for each in (weights, *without))
    return whole, others


def _unit(rows: np.ndarray) -> torch.Tensor:
    return torch.nn.functional.normalize(torch.from_numpy(rows).float(), dim=1)


def _kernel(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """The Gaussian kernel of unit vectors: exp(-|a - b|^2 / 2) = exp(a.b - 1)."""
    return (first @ second.T).sub_(1).exp_()
