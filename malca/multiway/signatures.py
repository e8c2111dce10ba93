"""A cheap guess at which scans overlap: one vector for each, from features that do not depend on a partner."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Self

from malca.geometry.scale import sample_rows
from malca.ops.sums import sum_by_label

_WORDS, _SAMPLES, _STEPS = 64, 6000, 6
_FLOOR = 0.1  # of the mean variance; keeps whitening from amplifying noise


class Vocabulary(NamedTuple):
    """What is usual in one site. A scan's signature says how its features differ from that (VLAD)."""

    mean: Tensor  # (C,)
    whitening: Tensor  # (C, C)
    words: Tensor  # (K, C)

    @classmethod
    def fit(cls, features: Sequence[Tensor]) -> Self:
        """From each scan's backbone ``features`` ``(N, C)``. Nothing is random, and nothing is trained beforehand."""
        samples = F.normalize(torch.cat([sample_rows(own, _SAMPLES // len(features) + 1) for own in features]), dim=1)
        variances, axes = torch.linalg.eigh(torch.cov(samples.T, correction=0))
        mean, whitening = samples.mean(0), axes * (variances + _FLOOR * variances.mean()).clamp(min=1e-12).rsqrt()
        samples = F.normalize((samples - mean) @ whitening, dim=1)
        words = sample_rows(samples, _WORDS)
        for _ in range(_STEPS):
            labels = torch.cdist(samples, words).argmin(1)
            counts = labels.bincount(minlength=len(words))
            words = sum_by_label(samples, labels, len(words)) / counts.clamp(min=1)[:, None]
        return cls(mean, whitening, words)

    def sign(self, features: Tensor) -> Tensor:
        """A unit vector ``(K * C,)``. Its dot product with another scan's rises with their overlap."""
        features = F.normalize((F.normalize(features, dim=1) - self.mean) @ self.whitening, dim=1)
        labels = torch.cdist(features, self.words).argmin(1)
        # Each word counts once, so that a large floor does not drown a small, telling object.
        departures = F.normalize(sum_by_label(features - self.words[labels], labels, len(self.words)), dim=1)
        return F.normalize(departures.flatten(), dim=0)


def likeness(features: Sequence[Tensor]) -> Tensor:
    """``(S, S)``, from -1 to 1, for the scans with these ``features`` ``(N, C)``."""
    vocabulary = Vocabulary.fit(features)
    signatures = torch.stack([vocabulary.sign(own) for own in features])
    return signatures @ signatures.T
