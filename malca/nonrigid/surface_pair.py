"""What every back end is given, and what it returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self

from malca.geometry.procrustes import weighted_svd
from malca.geometry.surface import Surface
from malca.matching.correspondences import Correspondences
from malca.nonrigid.graph import Attachment, DeformationGraph, NodeMotions
from malca.scans.matched import MatchedPair


class Deformation(NamedTuple):
    """Where each point of the source's surface goes ``(N, 3)``, and the linear map ``(N, 3, 3)`` around it."""

    places: Tensor
    jacobians: Tensor


def trust(correspondences: Correspondences) -> Tensor:
    """Weights from the chances that the matches are right. Doubtful ones count for little, unless all are doubtful."""
    return (
        (correspondences.weights / correspondences.weights.max()).square()
        if len(correspondences.weights)
        else correspondences.weights
    )


@dataclass(frozen=True)
class SurfacePair:
    """The surface that is deformed and the one that it should reach, each in its working frame."""

    source: Surface
    target: Surface
    initial: Tensor  # (4, 4), the pose to start from when the matches give none

    @classmethod
    def of(cls, pair: MatchedPair, initial: Tensor | None = None) -> Self:
        """``initial`` is in the caller's frames, and by default the identity."""
        return cls(
            pair.source.surface, pair.target.surface, pair.to_working(torch.eye(4) if initial is None else initial)
        )

    @cached_property
    def graph(self) -> DeformationGraph:
        return DeformationGraph(self.source.points)

    @cached_property
    def attachment(self) -> Attachment:
        """Of the source's surface."""
        return self.graph.attach(self.source.points)

    def rigid_fit(self, correspondences: Correspondences, fallback: Tensor | None = None) -> Tensor:
        fit = weighted_svd(correspondences.source, correspondences.target, trust(correspondences))
        return torch.where(fit.valid, fit.matrix, self.initial if fallback is None else fallback)

    def deformation(self, motions: NodeMotions) -> Deformation:
        return Deformation(motions.move(self.attachment), motions.blend_rotations(self.attachment))
