"""The non-rigid pipelines: the shipped one, and the paper's."""

from dataclasses import dataclass

from torch import Tensor

from malca.config import Config
from malca.geometry.normals import turn_normals
from malca.geometry.procrustes import weighted_svd
from malca.geometry.surface import Surface
from malca.matching.correspondences import Correspondences
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.nonrigid.backends import DEFAULT_BACKEND, backend_named
from malca.nonrigid.candidates import rematched
from malca.nonrigid.embedded import ONTO_SURFACE, fit_matches, follow_surface
from malca.nonrigid.match_filter import MatchFilter
from malca.nonrigid.search import likely, search_warp, weigh
from malca.nonrigid.surface_pair import Deformation, SurfacePair
from malca.ops.neighbors import NeighborIndex
from malca.outcome import Outcome, report
from malca.result import Registration
from malca.scans.frame import Frame
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair
from malca.warp_field import WarpField


@dataclass(frozen=True)
class WarpPipeline:
    config: Config
    rematcher: LocalRematcher
    match_filter: MatchFilter
    verifier: Scorer

    def register(
        self, pair: ScanPair, *, initial: Tensor | None = None, backend: str = DEFAULT_BACKEND
    ) -> Registration:
        config = self.config.warp
        matched = pair.match_fused(config.scales, "best")
        surfaces, prior = (
            SurfacePair.of(matched, initial),
            config.identity_prior if initial is None else config.initial_prior,
        )
        (matches, motions), confidence = search_warp(
            matched, surfaces, self.rematcher, self.match_filter, self.verifier, prior, config
        )
        if backend == DEFAULT_BACKEND:
            deformation = surfaces.deformation(follow_surface(surfaces, matches, motions, ONTO_SURFACE))
        else:
            deformation = backend_named(backend)(surfaces, matches)
        return report(pair, _outcome(matched, deformation, matches, confidence), self.config.verdict)


@dataclass(frozen=True)
class PaperWarpPipeline:
    """One fit to the filtered matches. The confidence is uncalibrated: 0.7 when a quarter of the source is matched."""

    config: Config
    rematcher: LocalRematcher
    match_filter: MatchFilter

    def register(self, pair: ScanPair, *, backend: str = DEFAULT_BACKEND) -> Registration:
        matched = pair.match(1.0, "none")
        surfaces = SurfacePair.of(matched)
        matches = weigh(rematched(matched, self.rematcher), self.match_filter, surfaces.graph)
        if backend == DEFAULT_BACKEND:
            deformation = surfaces.deformation(fit_matches(surfaces, matches))
        else:
            deformation = backend_named(backend)(surfaces, matches)
        votes = float(matches.weights.sum())
        confidence = votes / (votes + 0.1 * len(matched.source.level.points))
        return report(pair, _outcome(matched, deformation, matches, confidence), self.config.verdict)


def _outcome(matched: MatchedPair, deformation: Deformation, matches: Correspondences, confidence: float) -> Outcome:
    source = matched.source.surface
    moved = Surface(NeighborIndex(deformation.places), turn_normals(deformation.jacobians, source.normals))
    field = warp_field(source.points, deformation, matched.source.frame, matched.target.frame)
    pose = weighted_svd(source.points, deformation.places).matrix
    return Outcome(matched, pose, confidence, 0.0, likely(matches), moved, field)


def warp_field(points: Tensor, deformation: Deformation, source: Frame, target: Frame) -> WarpField:
    arrays = source.to_caller(points), target.to_caller(deformation.places), deformation.jacobians.double()
    return WarpField(*(array.numpy(force=True) for array in arrays))
