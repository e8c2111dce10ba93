"""The search for the warp: filter the matches, fit, and match again under the fit."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

from malca.config import WarpConfig
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.matching.hypotheses import distinct_poses, propose_poses
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.nonrigid.candidates import guided, rematched
from malca.nonrigid.embedded import FROM_AFAR, ONTO_SURFACE, SETTLE, fit_matches, follow_matches, follow_surface
from malca.nonrigid.evidence import gather_warp_evidence
from malca.nonrigid.graph import DeformationGraph, NodeMotions
from malca.nonrigid.match_filter import Candidates
from malca.nonrigid.surface_pair import SurfacePair
from malca.scans.matched import MatchedPair

Judge = Callable[[Candidates, DeformationGraph], Tensor]

_LEAST_CHANCE, _LIKELY = 0.1, 0.4  # for a match to be used, and to be reported
_SEEDS, _POSES_APART, _POSE_SPREAD = 200, 12.0, 6.0
_TIE_BREAK = 4.0
_NEAR_INITIAL, _CONTACT = 5.0, 1.2


class Proposal(NamedTuple):
    correspondences: Correspondences
    motions: NodeMotions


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
    verifier: Scorer,
    prior: float,
    config: WarpConfig,
) -> tuple[Proposal, float]:
    """The best of the proposals, and the chance that it is right. An easy pair stops at the first.

    ``prior`` is the log odds in favour of the warp that starts from the initial pose.
    """

    def verify(proposal: Proposal) -> float:
        return float(verifier(gather_warp_evidence(matched, surfaces, *proposal)))

    scored = []
    for proposal, enough in zip(
        propose_warps(matched, surfaces, rematcher, judge, config), config.enough, strict=False
    ):
        scored.append((verify(proposal), proposal))
        logit, best = max(scored, key=lambda entry: entry[0])
        if logit > enough:
            break
    if near := _propose_from_initial(matched, surfaces, judge, config):
        own = verify(near)
        if own + prior + _TIE_BREAK * _fits_as_well(surfaces, near.motions, best.motions) > logit:
            logit, best = own, near
    return best, 1 / (1 + math.exp(-logit))


def _propose_from_initial(
    matched: MatchedPair, surfaces: SurfacePair, judge: Judge, config: WarpConfig
) -> Proposal | None:
    """For clouds that the initial pose already brings close, such as the frames of a video."""
    points = matched.source.level.points
    if surfaces.target.tree.query(transform(surfaces.initial, points))[0].median() > _NEAR_INITIAL:
        return None
    none = Correspondences(points[:0], points[:0], points[:0, 0])
    motions = follow_surface(surfaces, none, surfaces.graph.rigid(surfaces.initial), FROM_AFAR, stride=3)
    return _improve(matched, surfaces, judge, config, motions)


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
    """One from the features alone, then one from each of the poses that fit a large part of the shape."""
    graph = surfaces.graph
    correspondences = weigh(rematched(matched, rematcher), judge, graph)
    yield _improve(matched, surfaces, judge, config, fit_matches(surfaces, correspondences))
    poses, support = propose_poses(matched.match_set, _SEEDS)
    for pose in poses[distinct_poses(poses, support, surfaces.source.points, config.rigid_starts, _POSES_APART)]:
        candidates = guided(matched, transform(pose, matched.source.level.points), pose[:3, :3], _POSE_SPREAD)
        correspondences = weigh(candidates, judge, graph)
        yield _improve(matched, surfaces, judge, config, fit_matches(surfaces, correspondences, pose))


def _improve(
    matched: MatchedPair, surfaces: SurfacePair, judge: Judge, config: WarpConfig, motions: NodeMotions
) -> Proposal:
    attachment = surfaces.graph.attach(matched.source.level.points)
    for spread in config.guide_spreads:
        candidates = guided(matched, motions.move(attachment), motions.blend_rotations(attachment), spread)
        correspondences = weigh(candidates, judge, surfaces.graph)
        motions = follow_matches(surfaces, correspondences, motions, SETTLE)
    return Proposal(correspondences, follow_surface(surfaces, correspondences, motions, ONTO_SURFACE[:2], stride=3))
