"""The non-rigid pipelines: the shipped one, and the paper's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from malca.config import Config
from malca.geometry.procrustes import weighted_svd
from malca.geometry.surface import measure_fit
from malca.matching.correspondences import Correspondences
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.nonrigid.backends import DEFAULT_BACKEND, backend_named
from malca.nonrigid.candidates import rematched
from malca.nonrigid.embedded import ONTO_SURFACE, ONTO_WHOLE, fit_matches, follow_surface
from malca.nonrigid.evidence import WarpEvidence
from malca.nonrigid.finish import finest_matches, onto_real_surface, through_landmarks, warp_field
from malca.nonrigid.geodesic import GeodesicMatcher
from malca.nonrigid.graph import NodeMotions
from malca.nonrigid.match_filter import MatchFilter
from malca.nonrigid.reliability import PointVerifier, Reliability
from malca.nonrigid.search import Proposal, Rival, likely, matches_under, search_warp, weigh
from malca.nonrigid.starts import Start, check_landmarks, start_from
from malca.nonrigid.surface_pair import Deformation, SurfacePair
from malca.nonrigid.verdict import judge_warp, rival_log_odds, view_faults, view_log_odds, whole_faults, whole_log_odds
from malca.nonrigid.whole import Misfit, search_whole
from malca.outcome import Outcome, report
from malca.reporting.verdict import Verdict
from malca.result import Registration
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair
from malca.warp_field import WarpField

_WHOLE_HOLD = 4  # only every so many matches hold a whole shape, whose surface says more than they do


class JudgedWarp(NamedTuple):
    motions: NodeMotions  # the search's own, under which the matches were made
    deformation: Deformation
    evidence: WarpEvidence
    log_odds: float  # that it is right, by its own evidence
    fault: str  # the worst of that evidence, in words
    rivals: list[Rival]


@dataclass(frozen=True)
class WarpPipeline:
    config: Config
    rematcher: LocalRematcher
    match_filter: MatchFilter
    verifier: Scorer
    point_verifier: PointVerifier
    rigid_search: Callable[[ScanPair], Tensor] | None = None  # poses (H, 4, 4) between the caller's frames

    def register(
        self,
        pair: ScanPair,
        *,
        initial: Tensor | WarpField | None = None,
        landmarks: tuple[Tensor, Tensor] | None = None,
        backend: str = DEFAULT_BACKEND,
    ) -> Registration:
        matched = pair.match_fused(self.config.warp.scales, "best")
        surfaces = SurfacePair.of(pair, matched, landmarks)
        check_landmarks(surfaces)
        start = start_from(initial, matched, surfaces)
        found = self.find(pair, matched, surfaces, start, backend)
        verdict, rival, by_point = self.judge(found, pair.size_ratio)
        (samples, rows), chances = surfaces.samples, self.point_verifier(by_point).sigmoid()
        reliability = Reliability.of(matched.source.frame, samples, chances[rows])

        deformation = onto_real_surface(found.deformation, pair.target.points, matched.target.frame)
        if surfaces.landmarks:
            deformation = through_landmarks(deformation, samples, surfaces.landmarks)
        matches = finest_matches(matched, surfaces, self.rematcher, found.evidence.matches, found.motions)
        outcome = _outcome(matched, surfaces, deformation, matches, verdict.confidence)
        return report(
            pair, outcome._replace(rival=rival, verdict=verdict, reliability=reliability), self.config.verdict
        )

    def find(
        self, pair: ScanPair, matched: MatchedPair, surfaces: SurfacePair, start: Start, backend: str = DEFAULT_BACKEND
    ) -> JudgedWarp:
        """Propose warps, let the back end finish the best, and judge what it gives."""
        return (self._find_whole if surfaces.whole else self._find_partial)(pair, matched, surfaces, start, backend)

    def judge(self, found: JudgedWarp, size_ratio: float) -> tuple[Verdict, float, dict[str, Tensor]]:
        """The verdict, the chance of the best rival, and what speaks for each point."""
        *_, evidence, log_odds, fault, rivals = found
        moved, target = evidence.moved, evidence.surfaces.target
        rival_odds, fit = rival_log_odds(moved.points, rivals), measure_fit(moved, target)
        verdict, rival = judge_warp(log_odds, rival_odds, fault, fit, size_ratio, self.config.verdict)
        return verdict, rival, evidence.by_point(float(torch.tensor(verdict.confidence).logit(1e-4)), rivals)

    def _find_partial(
        self, _: ScanPair, matched: MatchedPair, surfaces: SurfacePair, start: Start, backend: str
    ) -> JudgedWarp:
        def verify(proposal: Proposal) -> float:
            moved = surfaces.moved(proposal.motions)
            return float(self.verifier(WarpEvidence(matched, surfaces, proposal.correspondences, moved).overall()))

        stages = self.rematcher, self.match_filter, verify
        (matches, motions), rivals = search_warp(matched, surfaces, *stages, start, self.config.warp)
        if backend == DEFAULT_BACKEND:
            deformation = surfaces.deformation(follow_surface(surfaces, matches, motions, ONTO_SURFACE))
        else:
            deformation = backend_named(backend)(surfaces, matches)
        evidence = WarpEvidence(matched, surfaces, matches, surfaces.moved(deformation))
        figures = evidence.overall()
        log_odds = view_log_odds(float(self.verifier(figures)), float(evidence.weights.sum()))
        return JudgedWarp(motions, deformation, evidence, log_odds, view_faults(figures), rivals)

    def _find_whole(
        self, pair: ScanPair, matched: MatchedPair, surfaces: SurfacePair, start: Start, backend: str
    ) -> JudgedWarp:
        config, matcher, search = self.config.warp, GeodesicMatcher(matched, surfaces), self.rigid_search
        stages = matcher, self.rematcher, self.match_filter
        (held, motions), rivals = search_whole(
            matched, surfaces, *stages, start, search and partial(search, pair), config
        )
        held = Correspondences(*(part[::_WHOLE_HOLD] for part in held))
        motions = follow_surface(surfaces, held, motions, ONTO_WHOLE, stride=3)
        matches = matches_under(matched, surfaces, self.match_filter, config.guide_spreads[-1], motions)
        if backend == DEFAULT_BACKEND:
            deformation = surfaces.deformation(motions)
        else:
            deformation = backend_named(backend)(surfaces, matches)
        evidence = WarpEvidence(matched, surfaces, matches, surfaces.moved(deformation))
        misfit = Misfit.of(surfaces, matcher, evidence.moved)
        log_odds = whole_log_odds(misfit)
        rivals = [rival._replace(log_odds=rival.log_odds + log_odds) for rival in rivals]
        return JudgedWarp(motions, deformation, evidence, log_odds, whole_faults(misfit), rivals)


@dataclass(frozen=True)
class PaperWarpPipeline:
    """One fit to the filtered matches. The confidence is uncalibrated: 0.7 when a quarter of the source is matched."""

    config: Config
    rematcher: LocalRematcher
    match_filter: MatchFilter

    def register(self, pair: ScanPair, *, backend: str = DEFAULT_BACKEND) -> Registration:
        matched = pair.match(1.0, "none")
        surfaces = SurfacePair.of(pair, matched)
        matches = weigh(rematched(matched, self.rematcher), self.match_filter, surfaces.graph)
        if backend == DEFAULT_BACKEND:
            deformation = surfaces.deformation(fit_matches(surfaces, matches))
        else:
            deformation = backend_named(backend)(surfaces, matches)
        votes = float(matches.weights.sum())
        confidence = votes / (votes + 0.1 * len(matched.source.level.points))
        return report(pair, _outcome(matched, surfaces, deformation, likely(matches), confidence), self.config.verdict)


def _outcome(
    matched: MatchedPair, surfaces: SurfacePair, deformation: Deformation, matches: Correspondences, confidence: float
) -> Outcome:
    moved = surfaces.moved(deformation)
    field = warp_field(surfaces.samples[0], deformation, matched.source.frame, matched.target.frame)
    pose = weighted_svd(surfaces.source.points, moved.points).matrix
    return Outcome(matched, pose, confidence, 0.0, matches, moved, field)
