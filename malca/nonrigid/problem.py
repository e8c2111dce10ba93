"""What every back end is given, and what it returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from malca.geometry.procrustes import weighted_svd
from malca.nonrigid.graph import Attachment, DeformationGraph, NodeMotions
from malca.rigid.refinement import Anchors, Surface


class Deformation(NamedTuple):
    """Where each point of the source's surface goes ``(N, 3)``, and the linear map ``(N, 3, 3)`` around it."""

    places: Tensor
    jacobians: Tensor


def trust(anchors: Anchors) -> Tensor:
    """Weights from the chances that the matches are right. Doubtful ones count for little, unless all are doubtful."""
    return (anchors.weights / anchors.weights.max()).square() if len(anchors.weights) else anchors.weights


@dataclass(frozen=True)
class Problem:
    source: Surface
    target: Surface
    guess: Tensor  # the pose to start from when the matches give none

    @cached_property
    def graph(self) -> DeformationGraph:
        return DeformationGraph(self.source.points)

    @cached_property
    def attachment(self) -> Attachment:
        """Of the source's surface."""
        return self.graph.attach(self.source.points)

    def rigid_fit(self, anchors: Anchors, fallback: Tensor | None = None) -> Tensor:
        fit = weighted_svd(anchors.source, anchors.target, trust(anchors))
        return torch.where(fit.valid, fit.matrix, self.guess if fallback is None else fallback)

    def deformation(self, motions: NodeMotions) -> Deformation:
        return Deformation(motions.move(self.attachment), motions.blend_rotations(self.attachment))
