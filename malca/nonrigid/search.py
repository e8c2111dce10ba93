"""The search for the warp: filter the matches, fit, and match again under the fit."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from malca.config import WarpConfig
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.matching.hypotheses import distinct_poses, propose_poses
from malca.matching.rematcher import LocalRematcher
from malca.nonrigid.candidates import guided, rematched
from malca.nonrigid.embedded import (
    FROM_AFAR,
    FROM_NEAR,
    ONTO_SURFACE,
    SETTLE,
    fit_matches,
    follow_matches,
    follow_surface,
)
from malca.nonrigid.graph import DeformationGraph, NodeMotions
from malca.nonrigid.match_filter import Candidates
from malca.nonrigid.starts import Start
from malca.nonrigid.surface_pair import SurfacePair
from malca.scans.matched import MatchedPair

Judge = Callable[[Candidates, DeformationGraph], Tensor]

_LEAST_CHANCE, _LIKELY = 0.1, 0.4  # for a match to be used, and to be reported
_SEEDS, _POSES_APART, POSE_SPREAD = 200, 12.0, 6.0
_TIE_BREAK = 4.0
_NEAR_START, _CONTACT = 5.0, 1.2


class Proposal(NamedTuple):
    correspondences: Correspondences
    motions: NodeMotions


class Rival(NamedTuple):
    places: Tensor  # (N, 3), of the source's surface
    log_odds: float


def weigh(candidates: Candidates, judge: Judge, graph: DeformationGraph) -> Correspondences:
    chances = judge(candidates, graph).sigmoid()
    kept = chances > _LEAST_CHANCE
    return Correspondences(candidates.source[kept, :3], candidates.target[kept, :3], chances[kept])


def likely(correspondences: Correspondences) -> Correspondences:
    return Correspondences(*(part[correspondences.weights > _LIKELY] for part in correspondences))


def search_warp(
    matched: MatchedPair,
    surfaces: SurfacePair,
    rematcher: LocalRematcher,
    judge: Judge,
    verify: Callable[[Proposal], float],
    start: Start,
    config: WarpConfig,
) -> tuple[Proposal, list[Rival]]:
    """The best of the proposals by ``verify``'s log odds, and the others. An easy pair stops at the first."""
    scored: list[tuple[float, Proposal]] = []
    near = _propose_from_start(matched, surfaces, judge, config, start)
    near_odds = verify(near) if near else -math.inf
    if near and start.given and near_odds > config.enough[0]:
        return near, []
    proposals = propose_warps(matched, surfaces, rematcher, judge, config)
    for proposal, enough in zip(proposals, config.enough, strict=False):
        scored = sorted([*scored, (verify(proposal), proposal)], key=lambda entry: -entry[0])
        if scored[0][0] > enough:
            break
    (odds, best), *others = scored
    prior = config.initial_prior if start.given else config.identity_prior
    if near and near_odds + prior + _TIE_BREAK * _fits_as_well(surfaces, near.motions, best.motions) > odds:
        return near, []
    return best, [Rival(surfaces.moved(other.motions).points, own) for own, other in others]


def follow_start(surfaces: SurfacePair, start: Start) -> NodeMotions | None:
    """Closest-point steps from a start that already brings the clouds close, as in the frames of a video."""
    points = start.motions.move(surfaces.attachment)[::4]
    if surfaces.target.tree.query(points)[0].median() > _NEAR_START:
        return None
    none = Correspondences(points[:0], points[:0], points[:0, 0])
    return follow_surface(surfaces, none, start.motions, FROM_NEAR if start.bent else FROM_AFAR, stride=3)


def _propose_from_start(
    matched: MatchedPair, surfaces: SurfacePair, judge: Judge, config: WarpConfig, start: Start
) -> Proposal | None:
    if start.bent:  # features follow a limb that has moved further than closest points could
        return improve(matched, surfaces, judge, (POSE_SPREAD, *config.guide_spreads), start.motions)
    motions = follow_start(surfaces, start)
    return None if motions is None else improve(matched, surfaces, judge, config.guide_spreads, motions)


def _fits_as_well(surfaces: SurfacePair, motions: NodeMotions, others: NodeMotions) -> bool:
    """Whether nearly all the source lands on the target either way, as a symmetric shape does; features cannot tell."""
    own, other = (
        float((surfaces.target.tree.query(each.move(surfaces.attachment))[0] < _CONTACT).float().mean())
        for each in (motions, others)
    )
    return own > max(0.9, other - 0.02)


def propose_warps(
    matched: MatchedPair, surfaces: SurfacePair, rematcher: LocalRematcher, judge: Judge, config: WarpConfig
) -> Iterator[Proposal]:
    """One from the features alone, one from any landmarks, then one from each pose that fits a large part."""
    graph, spreads = surfaces.graph, config.guide_spreads
    correspondences = weigh(rematched(matched, rematcher), judge, graph)
    yield improve(matched, surfaces, judge, spreads, fit_matches(surfaces, correspondences))
    if surfaces.landmarks and len(surfaces.landmarks.source) > 2:
        yield improve(matched, surfaces, judge, (POSE_SPREAD, *spreads), fit_matches(surfaces, surfaces.landmarks))
    poses, support = propose_poses(matched.match_set, _SEEDS)
    for pose in poses[distinct_poses(poses, support, surfaces.source.points, config.rigid_starts, _POSES_APART)]:
        candidates = guided(matched, transform(pose, matched.source.level.points), pose[:3, :3], POSE_SPREAD)
        correspondences = weigh(candidates, judge, graph)
        yield improve(matched, surfaces, judge, spreads, fit_matches(surfaces, correspondences, pose))


def improve(
    matched: MatchedPair, surfaces: SurfacePair, judge: Judge, spreads: Sequence[float], motions: NodeMotions
) -> Proposal:
    """Match again near where the warp puts each point, within each of the ``spreads`` in turn, and follow."""
    for spread in spreads:
        correspondences = matches_under(matched, surfaces, judge, spread, motions)
        motions = follow_matches(surfaces, correspondences, motions, SETTLE)
    return Proposal(correspondences, follow_surface(surfaces, correspondences, motions, ONTO_SURFACE[:2], stride=3))


def matches_under(
    matched: MatchedPair, surfaces: SurfacePair, judge: Judge, spread: float, motions: NodeMotions
) -> Correspondences:
    attachment = surfaces.graph.attach(matched.source.level.points)
    candidates = guided(matched, motions.move(attachment), motions.blend_rotations(attachment), spread)
    return weigh(candidates, judge, surfaces.graph)
