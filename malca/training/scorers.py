"""Fitting a `Scorer`."""

from collections.abc import Callable

import torch
from torch import Tensor

from malca.nn.scorer import Scorer

_STEPS, _BATCH = 2500, 2048


def fit_scorer(
    scorer: Scorer, statistics: Tensor, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor], seed: int
) -> None:
    """Minimise ``loss(scorer(statistics), labels)`` over batches along the first axis."""
    generator = torch.Generator().manual_seed(seed)
    scorer.standardize_on(statistics.flatten(0, -2))
    optimizer = torch.optim.AdamW(scorer.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=_STEPS)
    with torch.enable_grad():
        for _ in range(_STEPS):
            rows = torch.randint(len(labels), (max(1, _BATCH // labels[0].numel()),), generator=generator)
            optimizer.zero_grad()
            loss(scorer(statistics[rows]), labels[rows]).backward()
            optimizer.step()
            schedule.step()
