"""Trains a classifier of your own with the view curriculum. Run it in a workspace, after `dvc repro features rank`."""

import torch
from torch import nn
from torch.utils.data import DataLoader

from pipeline_lib import TakeDataset
from pipeline_lib.methods.curriculum import distillation_loss, phase_at

EPOCHS, WIDTH = 40, 64

torch.manual_seed(0)
train, val = TakeDataset(split="train", window_seconds=16), TakeDataset(split="val")
classes = len(train.labels) + 1  # the first is "no step"
encoder = nn.Sequential(nn.LayerNorm(train.dim), nn.Linear(train.dim, WIDTH), nn.GELU())
classifier, head = nn.Linear(WIDTH, classes), nn.Linear(WIDTH, train.dim)
optimizer = torch.optim.AdamW(nn.ModuleList([encoder, classifier, head]).parameters(), 3e-3)


def targets_of(item):
    """Each view's class at each row, and -100 where the row is unlabelled or the view is not recording."""
    return torch.where(item.valid & (item.labels[..., None] != -100), item.labels[..., None] + 1, -100)


for epoch in range(EPOCHS):
    phase = phase_at(epoch, EPOCHS, phases=4)
    for batch in DataLoader(train, batch_size=8, shuffle=True):
        hidden, targets = encoder(batch.features), targets_of(batch)  # (batch, rows, views, ...)
        loss = distillation_loss(head(hidden), batch.features, batch.ranks, batch.is_ego, batch.valid, phase)
        if (targets >= 0).any():
            loss += nn.functional.cross_entropy(classifier(hidden).flatten(0, 2), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

true = torch.cat([targets_of(take).flatten() for take in val])
found = torch.cat([classifier(encoder(take.features)).argmax(dim=2).flatten() for take in val])[true >= 0]
true = true[true >= 0]
print(f"Accuracy on single views: {(found == true).float().mean():.2f}")
print(f"Always answering the most frequent class: {true.bincount().max() / len(true):.2f}")
