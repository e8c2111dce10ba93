"""A cheap guess at what overlaps: each feature votes for the places that have the features most like it."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.scale import sample_rows
from malca.ops.sums import sum_by_label

_SAMPLES_PER_WORD, _STEPS = 24, 3
_FLOOR = 0.1  # of the mean variance; keeps whitening from amplifying noise
_PROBED, _VOTES = 8, 32  # words that a voter searches, and the features there that it votes for
_VOTERS = 250  # of each scan
_BLOCK = 8192


class FeatureIndex:
    """Backbone ``features`` ``(N, C)``, whitened by their own statistics and filed under the nearest of √N words.

    Nothing is random, and nothing is trained beforehand.
    """

    def __init__(self, features: Tensor) -> None:
        count = math.isqrt(len(features))
        samples = F.normalize(sample_rows(features, _SAMPLES_PER_WORD * count).float(), dim=1)
        variances, axes = torch.linalg.eigh(torch.cov(samples.T, correction=0))
        self._mean = samples.mean(0)
        self._whitening = axes * (variances + _FLOOR * variances.mean()).clamp(min=1e-12).rsqrt()
        samples = self._whiten(samples)
        self._words = sample_rows(samples, count)
        for _ in range(_STEPS):
            self._words = F.normalize(sum_by_label(samples, (samples @ self._words.T).argmax(1), count), dim=1)
        self._features = torch.cat([self._whiten(block).half() for block in features.split(_BLOCK)])
        self._members = _by_label(self._nearest_words(self._features, 1)[:, 0], count)

    def votes(self, voters: Tensor, owners: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """The rows ``(Q, K)`` most like each of the ``voters`` ``(Q, C)``, and by how much each beats the last.

        So a floor's feature, which is like many, has little say. ``owners`` labels the voters and the index's features;
        none votes for its own label.
        """
        voters = self._whiten(voters)
        words = self._nearest_words(voters, min(_PROBED, len(self._words)))
        best, rows = voters.new_full((len(voters), _VOTES), -1.0), words.new_zeros(len(voters), _VOTES)
        for asking, members in zip(_by_label(words.flatten(), len(self._words)), self._members, strict=True):
            for own in (
                (asking // words.shape[1]).split(_BLOCK**2 // 16 // (len(members) + 1) + 1) if len(asking) else ()
            ):
                scores = voters[own] @ self._features[members].float().T
                if owners is not None:
                    scores.masked_fill_(owners[0][own, None] == owners[1][members], -1)
                best[own], kept = torch.cat([best[own], scores], 1).topk(_VOTES, sorted=False)
                rows[own] = torch.cat([rows[own], members.expand(len(own), -1)], 1).gather(1, kept)
        return rows, (best - best.amin(1, keepdim=True).clamp(min=0)).clamp(min=0)

    def _whiten(self, features: Tensor) -> Tensor:
        return F.normalize((F.normalize(features.float(), dim=1) - self._mean) @ self._whitening, dim=1)

    def _nearest_words(self, features: Tensor, count: int) -> Tensor:
        return torch.cat([(block.float() @ self._words.T).topk(count).indices for block in features.split(_BLOCK)])


def likeness(features: Sequence[Tensor]) -> Tensor:
    """``(S, S)``: the share of its votes that a scan gives to another, as a mean of both ways."""
    voters = [sample_rows(own, _VOTERS) for own in features]
    askers, owners = (
        torch.repeat_interleave(torch.tensor([len(own) for own in side], device=side[0].device))
        for side in (voters, features)
    )
    rows, weights = FeatureIndex(torch.cat(list(features))).votes(torch.cat(voters), (askers, owners))
    tallies = []
    for chosen, own in zip(
        *(part.split([len(each) for each in voters]) for part in (owners[rows], weights)), strict=True
    ):
        # A voter counts once for each scan.
        tallies.append(own.new_zeros(len(own), len(features)).scatter_reduce_(1, chosen, own, "amax").sum(0))
    shares = F.normalize(torch.stack(tallies), p=1, dim=1)
    return (shares + shares.T) / 2


def _by_label(labels: Tensor, count: int) -> tuple[Tensor, ...]:
    return labels.argsort(stable=True).split(labels.bincount(minlength=count).tolist())
