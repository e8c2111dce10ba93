"""Matching two whole shapes by distances along their surfaces, which a change of pose keeps.

Fused Gromov-Wasserstein transport (Vayer et al. 2019): features say which patches look alike, distances which
partners agree with all the others, and each patch must be used once, so no limb is left bare.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Self

from malca._tensors import gather
from malca.geometry.procrustes import fit_from_moments
from malca.geometry.scale import sample_rows
from malca.geometry.surface import Surface
from malca.matching.correspondences import Correspondences
from malca.nonrigid.graph import NodeMotions
from malca.nonrigid.patches import Patches
from malca.nonrigid.solver import nearest_facing
from malca.nonrigid.surface_pair import SurfacePair
from malca.ops.neighbors import NeighborIndex
from malca.scans.matched import MatchedPair

_PATCH_SIZE, _RIGID_REACH, _SHUNNED_REACH = 3.0, 1.5, 2.3  # in fine patches; the others in coarse ones
_GAINS = (55, 55, 110, 110, 220, 220, 440)  # of the distances against the features, in each round
_HANDEDNESS_GAIN, _LANDMARK_GAIN, _SHUNNED, _DOUBTED_FEATURES = 8.0, 220.0, 6.0, 0.4
_SHUNNING_ROUNDS, _HANDEDNESS_ROUNDS, _BALANCING_STEPS, _BEACONS = 2, 5, 8, 64
_NORMAL_LEVER, _SAME_PLAN = 3.0, 0.9  # voxels; the share of the surface on which two plans agree


class Plan(NamedTuple):
    masses: Tensor  # (N, M), that each source patch sends to each target patch
    distortion: float


@dataclass(frozen=True)
class _Side:
    patches: Patches
    labels: Tensor  # the patch of each of the shape's fine ones
    geodesics: Tensor  # (N, N), in patches
    vectors: Tensor  # (N, C)

    @classmethod
    def of(cls, fine: Patches, points: Tensor, vectors: Tensor) -> Self:
        patches, labels = fine.coarsened(_PATCH_SIZE * fine.size)
        pooled = fine.pool(gather(vectors, NeighborIndex(points).query(fine.points)[1][:, 0]), labels)
        vectors = F.normalize(pooled, dim=1) * vectors.norm(dim=1).mean()
        return cls(patches, labels, patches.geodesics() / patches.size, vectors)

    @cached_property
    def masses(self) -> Tensor:
        return self.patches.areas / self.patches.areas.sum()

    @cached_property
    def roots(self) -> Tensor:
        """Of the distances, free of the shape's size. So an error counts for more between near patches."""
        return (self.geodesics / (self.masses @ self.geodesics @ self.masses + 1e-6)).sqrt()

    @cached_property
    def _gradient(self) -> Tensor:
        """``(2, N, N)``: takes values at the patches to their slopes along two tangents, up to a factor."""
        points, normals = self.patches.points, F.normalize(self.patches.normals, dim=1)
        first = F.normalize(torch.linalg.cross(normals, F.one_hot(normals.abs().argmin(1), 3).to(normals)), dim=1)
        tangents = torch.stack([first, torch.linalg.cross(normals, first)])
        weights = (self.geodesics < 2) * self.patches.areas.sqrt() / (self.geodesics.square() + 0.2)
        steps = weights * (tangents @ points.T - (tangents * points).sum(2, keepdim=True))
        return steps - steps.sum(2).diag_embed()

    def bearings(self, distances: Tensor) -> Tensor:
        """``(2, N, K)``: the direction in each patch's tangent plane in which each of K ``distances`` grows."""
        slopes = self._gradient @ distances
        return slopes * (slopes.square().sum(0) + 1e-20).rsqrt()

    def nearest(self, points: Tensor) -> Tensor:
        return NeighborIndex(self.patches.points).query(points)[1][:, 0]


class GeodesicMatcher:
    def __init__(self, matched: MatchedPair, surfaces: SurfacePair) -> None:
        self.surfaces, sides = surfaces, zip(surfaces.shapes, matched.scans, matched.vectors, strict=True)
        self.source, self.target = (_Side.of(own.patches, scan.level.points, vectors) for own, scan, vectors in sides)
        self.scores = self.source.vectors @ self.target.vectors.T
        if landmarks := surfaces.landmarks:
            ends = (self.source, landmarks.source), (self.target, landmarks.target)
            own, other = (side.roots[:, side.nearest(places)] for side, places in ends)
            self.scores -= _LANDMARK_GAIN * torch.cdist(own, other).square() / len(landmarks.source) ** 0.5

    def plans(self, starts: int) -> list[Plan]:
        """Distinct plans, the least distorted first.

        Each starts away from those before it, and so finds a body's other way round; one that comes back is the last.
        The later ones heed the features less, since those can be sure of the wrong way.
        """
        plans: list[Plan] = []
        shunned = torch.zeros_like(self.scores)
        for _ in range(starts):
            plan = self._transport(self.scores * (_DOUBTED_FEATURES if plans else 1), shunned)
            reach = gather(self.target.geodesics, self._partners(plan.masses)) / _SHUNNED_REACH
            for number, other in enumerate(plans):
                near = reach.gather(1, self._partners(other.masses)[:, None])[:, 0] < 1
                if self.source.masses[near].sum() > _SAME_PLAN:
                    plans[number] = min(plan, other, key=lambda each: each.distortion)
                    return sorted(plans, key=lambda each: each.distortion)
            plans.append(plan)
            shunned = torch.maximum(shunned, _SHUNNED * _bell(reach))
        return sorted(plans, key=lambda each: each.distortion)

    def mended(self, plan: Plan, bare: Tensor, share: float) -> Plan:
        """The plan made anew on a ``share`` of the surface, around the most of the source's ``bare`` points ``(K, 3)``.

        Features can hold a torso back to front on the right legs, so there they count for little.
        """
        source = self.source
        worst = _bell(source.geodesics[:, source.nearest(bare)] / 2).sum(1).argmax()
        order = source.geodesics[worst].argsort()
        freed = (source.masses[order].cumsum(0) < share)[order.argsort(), None]
        before = _bell(gather(self.target.geodesics, self._partners(plan.masses)) / _SHUNNED_REACH)
        likeness = torch.where(freed, 0.1 * self.scores, self.scores)
        return self._transport(likeness, torch.where(freed, 2 * before, -3 * before))

    def _transport(self, likeness: Tensor, shunned: Tensor) -> Plan:
        source, target, squares = self.source, self.target, self.target.roots.square()
        beacons = sample_rows(source.masses.topk(-(-len(source.masses) // 2)).indices.sort().values, _BEACONS)
        bearings, masses = source.bearings(source.roots[:, beacons]), self._balanced(likeness - shunned)
        for step, gain in enumerate(_GAINS):
            carried = masses @ target.roots
            if step < _HANDEDNESS_ROUNDS:
                handedness = _handedness(bearings, target.bearings(carried[beacons].T))
                scores = torch.add(likeness, handedness, alpha=_HANDEDNESS_GAIN)
            # Less the mean squared disagreement in distance with all other matches, but for what is constant in a row.
            fused = torch.addmm(scores, source.roots, carried, alpha=2 * gain).sub_(gain * (squares @ masses.sum(0)))
            masses = self._balanced(fused.sub_(shunned) if step < _SHUNNING_ROUNDS else fused)
        return Plan(masses, self._distortion(self._partners(masses)))

    def _balanced(self, scores: Tensor) -> Tensor:
        """Sinkhorn's scaling. The floor keeps products clear of denormal numbers, which are slow."""
        kernel = (scores - scores.amax(1, keepdim=True)).clamp_(min=-25).exp_()
        rows, columns = self.source.masses, self.target.masses
        scales = columns
        for _ in range(_BALANCING_STEPS):
            scales = columns / (rows / (kernel @ scales) @ kernel)
        return kernel.mul_((rows / (kernel @ scales))[:, None]).mul_(scales).clamp_(min=1e-20)

    def _partners(self, masses: Tensor) -> Tensor:
        return (masses / self.target.masses.sqrt()).argmax(1)

    def _distortion(self, partners: Tensor) -> float:
        """The root mean square change in the roots of the distances."""
        change = self.source.roots - gather(self.target.roots, partners)[:, partners]
        return float(self.source.masses @ change.square() @ self.source.masses) ** 0.5

    def distortion_of(self, moved: Surface) -> float:
        """That of a warp, which has ``moved`` the source's surface."""
        rows = self.surfaces.source.tree.query(self.source.patches.points)[1][:, 0]
        places, fine = moved.points[rows], self.surfaces.shapes[1].patches
        target = Surface(NeighborIndex(fine.points), fine.normals)
        facing = nearest_facing(places, moved.normals[rows], target, torch.inf)[1]
        return self._distortion(self.target.labels[torch.where(facing < 0, target.tree.query(places)[1][:, 0], facing)])

    def warp(self, plan: Plan) -> tuple[Correspondences, NodeMotions]:
        """Each source patch's partner, and for each node the rigid motion that fits the patches around it."""
        source, target, nodes = self.source.patches, self.target.patches, self.surfaces.graph.nodes
        near = gather(self.target.geodesics, self._partners(plan.masses)) < 2
        shares = plan.masses * near / self.source.masses[:, None]
        chances = shares.sum(1)
        places, normals = (shares @ torch.cat([target.points, target.normals], 1) / chances[:, None]).split(3, 1)
        reach = gather(self.source.geodesics, self.source.nearest(nodes)) / _RIGID_REACH
        weights = F.normalize(_bell(reach) * chances * source.areas, p=1, dim=1)
        own, other = weights @ source.points, weights @ places
        products = places[:, :, None] * source.points[:, None]
        products += _NORMAL_LEVER**2 * normals[:, :, None] * source.normals[:, None]
        moments = (weights @ products.flatten(1)).view(-1, 3, 3) - other[:, :, None] * own[:, None]
        rotations = fit_from_moments(moments, own, other).matrix[:, :3, :3]
        motions = NodeMotions(rotations, other + (rotations * (nodes - own)[:, None]).sum(-1))
        return Correspondences(source.points, places, chances.clamp(max=1)), motions


def _handedness(own: Tensor, other: Tensor) -> Tensor:
    """``(N, M)``: how much better two patches' bearings to the same beacons agree after a turn than after a flip.

    Distances alone cannot tell a body from its mirror image.
    """
    (xx, xy), (yx, yy) = ((axis @ each.T for each in other) for axis in own)
    return (torch.hypot(xx + yy, yx - xy) - torch.hypot(xx - yy, yx + xy)) / own.shape[2]


def _bell(values: Tensor) -> Tensor:
    return (-values.square() / 2).clamp(min=-25).exp()
