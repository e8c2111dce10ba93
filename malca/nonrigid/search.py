"""The search for the warp: filter the matches, fit, and match again under the fit."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from malca.frame import pose_to_working
from malca.geometry.transforms import transform
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.nonrigid.candidates import guided, rematched
from malca.nonrigid.embedded import FROM_AFAR, ONTO_SURFACE, follow_matches, follow_surface
from malca.nonrigid.evidence import gather_warp_evidence
from malca.nonrigid.graph import DeformationGraph, NodeMotions
from malca.nonrigid.match_filter import Candidates
from malca.nonrigid.problem import Deformation, Problem
from malca.rigid.pairing import Pairing
from malca.rigid.refinement import Anchors
from malca.rigid.search import Guess

Judge = Callable[[Candidates, DeformationGraph], Tensor]

LEAST_CHANCE = 0.4
_SPREADS = (2.5, 1.5)
_NEAR_GUESS = 5.0


class Warp(NamedTuple):
    anchors: Anchors
    deformation: Deformation


def problem_of(pairing: Pairing, guess: Guess) -> Problem:
    source, target = pairing.source, pairing.target
    return Problem(source.surface, target.surface, pose_to_working(guess.pose, source.frame, target.frame))


def keep_likely(candidates: Candidates, judge: Judge, graph: DeformationGraph) -> Anchors:
    chances = judge(candidates, graph).sigmoid()
    kept = chances > LEAST_CHANCE
    return Anchors(candidates.source[kept, :3], candidates.target[kept, :3], chances[kept])


def fit_once(pairing: Pairing, problem: Problem, rematcher: LocalRematcher, judge: Judge) -> tuple[Warp, float]:
    """The paper's steps. The confidence is uncalibrated: it passes 0.7 when a quarter of the source is matched."""
    anchors = keep_likely(rematched(pairing, rematcher), judge, problem.graph)
    votes = float(anchors.weights.sum())
    confidence = votes / (votes + 0.1 * len(pairing.source.level.points))
    return Warp(anchors, problem.deformation(follow_matches(problem, anchors))), confidence


def search_warp(
    pairing: Pairing, problem: Problem, rematcher: LocalRematcher, judge: Judge, verifier: Scorer, guess: Guess
) -> tuple[Warp, float]:
    """The best of `propose_warps`, and the chance that it is right."""
    warps = list(propose_warps(pairing, problem, rematcher, judge))
    logits = verifier(torch.stack([gather_warp_evidence(pairing, problem, *warp) for warp in warps]))
    best = int((logits + logits.new_tensor([0, guess.belief][: len(warps)])).argmax())
    return warps[best], float(logits[best].sigmoid())


def propose_warps(pairing: Pairing, problem: Problem, rematcher: LocalRematcher, judge: Judge) -> Iterator[Warp]:
    """One from the features alone and, if the guess brings the clouds close, one that starts there."""
    anchors = keep_likely(rematched(pairing, rematcher), judge, problem.graph)
    yield _improve(pairing, problem, judge, follow_matches(problem, anchors))
    gaps = problem.target.tree.query(transform(problem.guess, pairing.source.level.points))[0]
    if gaps.median() < _NEAR_GUESS:
        none = Anchors(*(part[:0] for part in anchors))
        yield _improve(
            pairing, problem, judge, follow_surface(problem, none, problem.graph.rigid(problem.guess), FROM_AFAR)
        )


def _improve(pairing: Pairing, problem: Problem, judge: Judge, motions: NodeMotions) -> Warp:
    attachment = problem.graph.attach(pairing.source.level.points)
    for spread in _SPREADS:
        anchors = keep_likely(guided(pairing, motions.move(attachment), spread), judge, problem.graph)
        motions = follow_matches(problem, anchors, motions)
    return Warp(anchors, problem.deformation(follow_surface(problem, anchors, motions, ONTO_SURFACE)))
