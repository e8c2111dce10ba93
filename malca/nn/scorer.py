"""Small networks that turn a few named statistics into log odds."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from typing_extensions import override


class NamedInputs(nn.Module):
    """Reads the ``inputs`` that it was fitted on, among those ``available``; so more can be added to a release."""

    def __init__(self, available: Sequence[str]) -> None:
        super().__init__()
        self.available = self.inputs = tuple(available)
        self.build(len(self.inputs))

    def build(self, inputs: int) -> None:
        """Make new layers for that many inputs."""
        raise NotImplementedError

    def use_inputs(self, names: Sequence[str]) -> None:
        """A change forgets what was fitted."""
        if unknown := set(names) - set(self.available):
            raise ValueError(f"it was fitted on {', '.join(sorted(unknown))}, unknown to this release; upgrade malca")
        if tuple(names) != self.inputs:
            self.inputs = tuple(names)
            self.build(len(names))

    def select(self, statistics: Mapping[str, Tensor]) -> Tensor:
        """``(..., len(inputs))``."""
        return torch.stack([statistics[name] for name in self.inputs], -1)


class Scorer(NamedInputs):
    """Inputs are standardised and squashed, so strange ones cannot run away."""

    mean: Tensor
    spread: Tensor

    @override
    def build(self, inputs: int, hidden: int = 48) -> None:
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.linear = nn.Linear(inputs, 1)
        self.mlp = nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, 1, bias=False))
        nn.init.constant_(self.linear.bias, -4)  # until it is fitted, it believes in nothing

    def standardize_on(self, samples: Tensor) -> None:
        self.mean.copy_(samples.mean(0))
        self.spread.copy_(samples.std(0).clamp(min=1e-2))

    def forward(self, statistics: Mapping[str, Tensor]) -> Tensor:
        """Log odds, in the shape of each statistic."""
        return self.log_odds(self.select(statistics))

    def log_odds(self, selected: Tensor) -> Tensor:
        x = 4 * ((selected - self.mean) / (4 * self.spread)).tanh()
        return (self.linear(x) + self.mlp(x))[..., 0]
