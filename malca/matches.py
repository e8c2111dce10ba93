"""Correspondences between the clouds of a batch."""

from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self

from malca._tensors import Shapes, can_branch, pad, zero_padding


class Matches(NamedTuple):
    """``indices`` ``(B, K, 2)`` holds source and target rows, padded with -1; ``scores`` ``(B, K)`` is 0 there.

    Example:
        >>> matches = Matches(torch.tensor([[[1, 0], [-1, -1]]]), torch.tensor([[0.9, 0.0]]))
        >>> source, target = matches.gather(torch.eye(3)[None], torch.ones(1, 4, 3))
        >>> matches.mask.tolist(), source.tolist()
        ([[True, False]], [[[0.0, 1.0, 0.0], [0.0, 0.0, 0.0]]])
    """

    indices: Tensor
    scores: Tensor

    @property
    def mask(self) -> Tensor:
        """``(B, K)``, True for a real match."""
        return (self.indices >= 0).all(-1)

    def gather(self, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The matched rows ``(B, K, C)`` of ``source`` ``(B, N, C)`` and ``target`` ``(B, M, C)``; 0 for padding."""
        self.check_rows(source, target)
        mask = self.mask
        return _matched(source, self.indices[..., :1], mask), _matched(target, self.indices[..., 1:], mask)

    def check_rows(self, source: Tensor, target: Tensor) -> None:
        """Raise unless every match lies within ``source`` ``(B, N, C)`` and ``target`` ``(B, M, D)``."""
        shapes = Shapes()
        shapes.check("source", source, "B N C")
        shapes.check("target", target, "B M D")
        shapes.check("matches.indices", self.indices, "B K 2")
        lengths = source.shape[1], target.shape[1]
        if can_branch() and (self.indices >= self.indices.new_tensor(lengths)).any():
            highest = tuple(self.indices.amax((0, 1)).tolist())
            raise ValueError(f"matches.indices must be below {lengths}, the clouds' lengths, got up to {highest}")

    @classmethod
    def stack(cls, pairs: list[tuple[Tensor, Tensor]]) -> Self:
        """Pad each pair's ``(K, 2)`` indices and ``(K,)`` scores into a batch."""
        if not pairs:
            return cls.of_no_pairs(torch.empty(0))
        return cls(pad([indices for indices, _ in pairs], -1)[0], pad([scores for _, scores in pairs])[0])

    @classmethod
    def of_no_pairs(cls, like: Tensor) -> Self:
        """An empty batch on the device of ``like``, with scores of its type, or float32 for half precision."""
        dtype = torch.promote_types(like.dtype, torch.float32)
        return cls(like.new_empty(0, 0, 2, dtype=torch.long), like.new_empty(0, 0, dtype=dtype))


def _matched(values: Tensor, rows: Tensor, mask: Tensor) -> Tensor:
    if not values.shape[1]:
        return values.new_zeros(*mask.shape, values.shape[2])
    return zero_padding(values.gather(1, rows.long().clamp(min=0).expand(-1, -1, values.shape[2])), mask)
