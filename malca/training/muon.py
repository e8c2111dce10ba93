"""Muon (Jordan et al. 2024): momentum whose update of each weight matrix is made nearly orthogonal.

``torch.optim.Muon`` needs torch 2.9 and works on one matrix at a time, which costs more than a small network's step.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """For matrices only. Updates are scaled to AdamW's size, so that the two share a learning rate."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.95) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                    velocity.lerp_(weight.grad, 1 - group["momentum"])
                    update = weight.grad.lerp(velocity, group["momentum"])
                    if weight.shape[0] > weight.shape[1]:
                        weight, update = weight.T, update.T
                    by_shape[weight.shape].append((weight, update))
            for shape, entries in by_shape.items():
                updates = _orthogonalize(torch.stack([update for _, update in entries]))
                for (weight, _), update in zip(entries, updates, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update, alpha=-0.2 * group["lr"] * shape[1] ** 0.5)


def _orthogonalize(x: Tensor) -> Tensor:
    """Newton-Schulz steps that push every singular value of the wide matrices ``x`` towards 1."""
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
