"""The search for the warp: filter the matches, fit, and match again under the fit."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

from malca.geometry.transforms import transform
from malca.matching.hypotheses import distinct_poses, propose_poses
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.nonrigid.candidates import guided, rematched
from malca.nonrigid.embedded import FROM_AFAR, ONTO_SURFACE, SETTLE, fit_matches, follow_matches, follow_surface
from malca.nonrigid.evidence import gather_warp_evidence
from malca.nonrigid.graph import DeformationGraph, NodeMotions
from malca.nonrigid.match_filter import Candidates
from malca.nonrigid.problem import Problem
from malca.rigid.refinement import Anchors
from malca.rigid.search import Guess, PairAt
from malca.scans.frame import pose_to_working
from malca.scans.pair import Pairing
from malca.scans.viewpoint import ViewpointRule

Judge = Callable[[Candidates, DeformationGraph], Tensor]

_LEAST_CHANCE, _LIKELY = 0.1, 0.4  # for a match to be used, and to be reported
_LOOKS = (1.0, 1.3)
_SPREADS = (3.0, 1.5)
_SEEDS, _POSES, _POSES_APART, _POSE_SPREAD = 200, 4, 12.0, 6.0
_ENOUGH = (2.0, -1.0, -2.0, -2.0, -2.0)  # the log odds at which each proposal is the last; later ones seldom win
_TIE_BREAK = 4.0
_NEAR_GUESS, _CONTACT = 5.0, 1.2


class Proposal(NamedTuple):
    anchors: Anchors
    motions: NodeMotions


def look_at(pair_at: PairAt, rule: ViewpointRule) -> Pairing:
    first, *others = (pair_at(scale, rule) for scale in _LOOKS)
    return first.fused_with(others)


def problem_of(pairing: Pairing, guess: Guess) -> Problem:
    source, target = pairing.source, pairing.target
    return Problem(source.surface, target.surface, pose_to_working(guess.pose, source.frame, target.frame))


def weigh(candidates: Candidates, judge: Judge, graph: DeformationGraph) -> Anchors:
    chances = judge(candidates, graph).sigmoid()
    kept = chances > _LEAST_CHANCE
    return Anchors(candidates.source[kept, :3], candidates.target[kept, :3], chances[kept])


def likely(anchors: Anchors) -> Anchors:
    return Anchors(*(part[anchors.weights > _LIKELY] for part in anchors))


def fit_once(pairing: Pairing, problem: Problem, rematcher: LocalRematcher, judge: Judge) -> tuple[Proposal, float]:
    """The paper's steps. The confidence is uncalibrated: it passes 0.7 when a quarter of the source is matched."""
    anchors = weigh(rematched(pairing, rematcher), judge, problem.graph)
    votes = float(anchors.weights.sum())
    confidence = votes / (votes + 0.1 * len(pairing.source.level.points))
    return Proposal(anchors, fit_matches(problem, anchors)), confidence


def search_warp(
    pairing: Pairing, problem: Problem, rematcher: LocalRematcher, judge: Judge, verifier: Scorer, guess: Guess
) -> tuple[Proposal, float]:
    """The best of the proposals, and the chance that it is right. An easy pair stops at the first."""

    def verify(proposal: Proposal) -> float:
        return float(verifier(gather_warp_evidence(pairing, problem, *proposal)))

    scored = []
    for proposal, enough in zip(propose_warps(pairing, problem, rematcher, judge), _ENOUGH, strict=False):
        scored.append((verify(proposal), proposal))
        logit, best = max(scored, key=lambda entry: entry[0])
        if logit > enough:
            break
    if near := _propose_from_guess(pairing, problem, judge):
        own = verify(near)
        if own + guess.belief + _TIE_BREAK * _fits_as_well(problem, near.motions, best.motions) > logit:
            logit, best = own, near
    return best, 1 / (1 + math.exp(-logit))


def _propose_from_guess(pairing: Pairing, problem: Problem, judge: Judge) -> Proposal | None:
    """For clouds that the guess already brings close, such as the frames of a video."""
    points = pairing.source.level.points
    if problem.target.tree.query(transform(problem.guess, points))[0].median() > _NEAR_GUESS:
        return None
    none = Anchors(points[:0], points[:0], points[:0, 0])
    motions = follow_surface(problem, none, problem.graph.rigid(problem.guess), FROM_AFAR, stride=3)
    return _improve(pairing, problem, judge, motions)


def _fits_as_well(problem: Problem, motions: NodeMotions, others: NodeMotions) -> bool:
    """Whether nearly all the source lands on the target either way, as a symmetric shape does; features cannot tell."""
    own, other = (
        float((problem.target.tree.query(each.move(problem.attachment))[0] < _CONTACT).float().mean())
        for each in (motions, others)
    )
    return own > max(0.9, other - 0.02)


def propose_warps(pairing: Pairing, problem: Problem, rematcher: LocalRematcher, judge: Judge) -> Iterator[Proposal]:
    """One from the features alone, then one from each of the poses that fit a large part of the shape."""
    graph = problem.graph
    anchors = weigh(rematched(pairing, rematcher), judge, graph)
    yield _improve(pairing, problem, judge, fit_matches(problem, anchors))
    poses, support = propose_poses(pairing.match_set, _SEEDS)
    for pose in poses[distinct_poses(poses, support, problem.source.points, _POSES, _POSES_APART)]:
        candidates = guided(pairing, transform(pose, pairing.source.level.points), pose[:3, :3], _POSE_SPREAD)
        anchors = weigh(candidates, judge, graph)
        yield _improve(pairing, problem, judge, fit_matches(problem, anchors, pose))


def _improve(pairing: Pairing, problem: Problem, judge: Judge, motions: NodeMotions) -> Proposal:
    attachment = problem.graph.attach(pairing.source.level.points)
    for spread in _SPREADS:
        candidates = guided(pairing, motions.move(attachment), motions.blend_rotations(attachment), spread)
        anchors = weigh(candidates, judge, problem.graph)
        motions = follow_matches(problem, anchors, motions, SETTLE)
    return Proposal(anchors, follow_surface(problem, anchors, motions, ONTO_SURFACE[:2], stride=3))
