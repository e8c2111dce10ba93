"""The search for the warp between two whole shapes, each of which must cover the other."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from malca.config import WarpConfig
from malca.geometry.surface import Surface
from malca.matching.correspondences import Correspondences
from malca.matching.rematcher import LocalRematcher
from malca.nonrigid.candidates import rematched
from malca.nonrigid.embedded import ONTO_SURFACE, Schedule, fit_matches, follow_matches, follow_surface
from malca.nonrigid.geodesic import GeodesicMatcher, Plan
from malca.nonrigid.graph import NodeMotions
from malca.nonrigid.search import POSE_SPREAD, Judge, Proposal, Rival, follow_start, improve, weigh
from malca.nonrigid.solver import nearest_facing
from malca.nonrigid.starts import Start
from malca.nonrigid.surface_pair import SurfacePair
from malca.scans.matched import MatchedPair

_FROM_PLAN: Schedule = ((0.6, 5),)
_BARE_BEYOND, _PROBED = 1.5, 2  # voxels; every so many points
_HOPELESS_PLAN = 1.6  # times the best plan's distortion
_MENDED_SHARES, _HARDLY_BENT = (0.55, 0.3), 0.03  # of the surface; a stretch
_ALIKE_EXTENTS, _SYMMETRIC = 1.15, 0.97


class Misfit(NamedTuple):
    """What a warp between whole shapes gets wrong. All are shares."""

    bare_source: float  # of its surface, with none of the other's near it that faces the same way
    bare_target: float
    stretch: float  # the mean change in short lengths
    distortion: float  # the change in the distances along the surface

    @classmethod
    def of(cls, surfaces: SurfacePair, matcher: GeodesicMatcher, moved: Surface) -> "Misfit":
        sides = (moved, surfaces.target), (surfaces.target, moved)
        bare_source, bare_target = (float(_bare(*side).float().mean()) for side in sides)
        changes, lengths = surfaces.length_changes(moved)
        stretch = float((changes.abs() / (lengths + 0.3)).clamp(max=1).mean())
        return cls(bare_source, bare_target, stretch, matcher.distortion_of(moved))

    @property
    def cost(self) -> float:
        """For choosing among the warps of one pair: differences in it are log odds."""
        bare = self.bare_source + self.bare_target
        return 2 * math.log(bare + 0.01) + 4 * math.log(self.stretch + 0.04) + 8 * math.log(self.distortion + 0.03)

    def is_settled(self, config: WarpConfig) -> bool:
        """Whether no better warp is likely. Where next to nothing bends, bare surface is the shapes' own difference."""
        return self.bare_source + self.bare_target < config.covered * (5 if self.stretch < _HARDLY_BENT else 1)


def _bare(own: Surface, other: Surface) -> Tensor:
    return nearest_facing(own.points[::_PROBED], own.normals[::_PROBED], other, _BARE_BEYOND)[1] < 0


def search_whole(
    matched: MatchedPair,
    surfaces: SurfacePair,
    matcher: GeodesicMatcher,
    rematcher: LocalRematcher,
    judge: Judge,
    start: Start,
    rigid_poses: Callable[[], Tensor] | None,
    config: WarpConfig,
) -> tuple[Proposal, list[Rival]]:
    """The proposal with the least `Misfit`, and the others with their log odds against it."""
    scored: list[tuple[float, Misfit, Proposal]] = []

    def consider(proposal: Proposal, prior: float = 0.0) -> None:
        misfit = Misfit.of(surfaces, matcher, surfaces.moved(proposal.motions))
        scored.append((misfit.cost - prior, misfit, proposal))
        scored.sort(key=lambda entry: entry[0])

    def consider_start(start: Start, prior: float = 0.0) -> None:
        if motions := follow_start(surfaces, start):
            points = surfaces.source.points[:0]
            consider(Proposal(Correspondences(points, points, points[:, 0]), motions), prior)

    def consider_plan(plan: Plan) -> None:
        matches, motions = matcher.warp(plan)
        motions = follow_matches(surfaces, matches, motions, _FROM_PLAN)
        consider(Proposal(matches, follow_surface(surfaces, matches, motions, ONTO_SURFACE[:2], stride=4)))

    def settled() -> bool:
        return bool(scored) and scored[0][1].is_settled(config)

    if start.given:
        consider_start(start, config.initial_prior)
    if not settled():
        plans = matcher.plans(config.transport_starts)
        for plan in plans:
            if plan.distortion <= _HOPELESS_PLAN * plans[0].distortion:
                consider_plan(plan)
        bare = surfaces.source.points[::_PROBED][_bare(surfaces.moved(scored[0][2].motions), surfaces.target)]
        if _extents_alike(surfaces):
            if not start.given and _turned_alike(surfaces, start.motions):
                consider_start(start, config.identity_prior)
            for pose in rigid_poses() if rigid_poses else ():
                consider_start(Start(surfaces.graph.rigid(matched.to_working(pose)), False, False))
        for share in _MENDED_SHARES:
            if len(bare) and not settled():
                consider_plan(matcher.mended(plans[0], bare, share))
    if not settled():  # features may find the limb that was lost
        consider(improve(matched, surfaces, judge, (POSE_SPREAD, *config.guide_spreads), scored[0][2].motions))
    if not settled():  # as where a cloud's limbs touch, and its distances take short cuts
        motions = fit_matches(surfaces, weigh(rematched(matched, rematcher), judge, surfaces.graph))
        consider(improve(matched, surfaces, judge, config.guide_spreads, motions))
    (least, _, best), *others = scored
    rivals = [Rival(other.motions.move(surfaces.attachment), least - cost) for cost, _, other in others]
    return best, rivals if start.given else [
        *rivals,
        *_symmetric_twins(surfaces, best.motions.move(surfaces.attachment)),
    ]


def _symmetric_twins(surfaces: SurfacePair, places: Tensor) -> Iterator[Rival]:
    """If half a turn maps either shape onto itself, the warp to ``places`` has a twin that is just as good."""
    for side, surface in enumerate((surfaces.source, surfaces.target)):
        center, known = surface.points.mean(0), surfaces.landmarks[side] if surfaces.landmarks else surface.points[:0]
        for axis in torch.linalg.eigh(surface.points.T.cov())[1].T:
            turn = 2 * axis[:, None] * axis - torch.eye(3).to(axis)
            points, normals = (surface.points - center) @ turn + center, surface.normals @ turn
            symmetric = (nearest_facing(points[::8], normals[::8], surface, 1.2)[1] >= 0).float().mean() > _SYMMETRIC
            if symmetric and (((known - center) @ turn + center - known).norm(dim=1) < 2).all():
                yield Rival(
                    (places - center) @ turn + center if side else places[surface.tree.query(points)[1][:, 0]], 0.0
                )


def _extents_alike(surfaces: SurfacePair) -> bool:
    """Whether the shapes may differ by little more than a pose."""
    own, other = (torch.linalg.eigvalsh(surface.points.T.cov()) for surface in (surfaces.source, surfaces.target))
    return bool((own / other).log().abs().max() < 2 * math.log(_ALIKE_EXTENTS))


def _turned_alike(surfaces: SurfacePair, motions: NodeMotions) -> bool:
    own, other = (points.T.cov() for points in (motions.move(surfaces.attachment), surfaces.target.points))
    return bool((own - other).norm() < 0.3 * other.norm())
