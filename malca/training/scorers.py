"""Fitting the small networks that judge the large one's output."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from malca.nn.scorer import Scorer

_STEPS, _BATCH = 2500, 2048


@torch.enable_grad()
def minimize(module: nn.Module, draw_loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=max(steps, 4))
    for _ in range(steps):
        optimizer.zero_grad()
        draw_loss().backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()


def fit_scorer(
    scorer: Scorer,
    examples: list[dict[str, Tensor]],
    labels: Tensor,
    loss: Callable[[Tensor, Tensor], Tensor],
    seed: int,
    steps: int = 0,
) -> None:
    """Minimise ``loss(log odds, labels)`` over batches along the first axis, on which the ``examples`` are joined."""
    scorer.use_inputs(scorer.available)
    statistics = torch.cat([scorer.select(example) for example in examples])
    generator = torch.Generator().manual_seed(seed)
    scorer.standardize_on(statistics.flatten(0, -2))

    def draw_loss() -> Tensor:
        rows = torch.randint(len(labels), (max(1, _BATCH // labels[0].numel()),), generator=generator)
        return loss(scorer.log_odds(statistics[rows]), labels[rows])

    minimize(scorer, draw_loss, steps or _STEPS, 1e-2)
