"""Correspondences between the clouds of a batch."""

from typing import NamedTuple

from torch import Tensor

from malca._tensors import pad, take_rows, zero_padding


class Matches(NamedTuple):
    """``indices`` ``(B, K, 2)`` holds source and target rows, padded with -1; ``scores`` ``(B, K)`` is 0 there.

    Example:
        >>> import torch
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
        rows, columns = self.indices.clamp(min=0).unbind(-1)
        return zero_padding(take_rows(source, rows), self.mask), zero_padding(take_rows(target, columns), self.mask)

    @classmethod
    def stack(cls, pairs: list[tuple[Tensor, Tensor]]) -> "Matches":
        """Pad each pair's ``(K, 2)`` indices and ``(K,)`` scores into a batch."""
        return cls(pad([indices for indices, _ in pairs], -1)[0], pad([scores for _, scores in pairs])[0])
