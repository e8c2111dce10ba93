"""A small network that turns a few statistics into log odds."""

import torch
from torch import Tensor, nn


class Scorer(nn.Module):
    """Maps ``(..., inputs)`` to ``(...)``. Inputs are standardised and squashed, so strange ones cannot run away."""

    mean: Tensor
    spread: Tensor

    def __init__(self, inputs: int, hidden: int = 48) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.linear = nn.Linear(inputs, 1)
        self.mlp = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, 1, bias=False))
        nn.init.constant_(self.linear.bias, -4)  # until it is fitted, it believes in nothing

    def standardize_on(self, samples: Tensor) -> None:
        self.mean.copy_(samples.mean(0))
        self.spread.copy_(samples.std(0).clamp(min=1e-2))

    def forward(self, statistics: Tensor) -> Tensor:
        x = 4 * ((statistics - self.mean) / (4 * self.spread)).tanh()
        return (self.linear(x) + self.mlp(x))[..., 0]
