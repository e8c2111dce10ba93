"""The paper's rigid pipeline: one fit to the rematched correspondences, with no search and no verifier."""

from dataclasses import dataclass

from torch import Tensor

from malca.config import Config
from malca.geometry.procrustes import weighted_svd
from malca.matching.hypotheses import MatchSet
from malca.matching.rematcher import LocalRematcher
from malca.outcome import Outcome, report
from malca.result import Registration
from malca.scans.matched import rematch
from malca.scans.pair import ScanPair

_VOTE_RADIUS = 6.0  # voxels


@dataclass(frozen=True)
class PaperRigidPipeline:
    config: Config
    rematcher: LocalRematcher

    def register(self, pair: ScanPair) -> Registration:
        matched = pair.match(1.0, "none")
        matches = matched.locate(rematch(matched, self.rematcher, matched.matches))
        pose = weighted_svd(*matches).matrix
        confidence = _vote_of_confidence(matched.match_set, pose)
        return report(pair, Outcome(matched, pose, confidence, 0.0, matches), self.config.verdict)


def _vote_of_confidence(matches: MatchSet, pose: Tensor) -> float:
    """The verifier's uncalibrated stand-in: 0.7 when 5% of the matches, and 12, agree with ``pose``."""
    votes = float((matches.inliers(pose[None], _VOTE_RADIUS) > 0).sum())
    return votes / (votes + max(5, 0.02 * len(matches.source)))
