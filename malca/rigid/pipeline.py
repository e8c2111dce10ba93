"""The rigid pipeline."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from malca.config import Config
from malca.matching.correspondences import Correspondences
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.outcome import Outcome, report
from malca.result import Registration
from malca.rigid.finish import Finish
from malca.rigid.given import candidate_near
from malca.rigid.rematching import rematch_inliers
from malca.rigid.search import Candidates, search_poses
from malca.rigid.verdict import Judge
from malca.scans.pair import ScanPair
from malca.scans.sensors import find_sensors


@dataclass(frozen=True)
class RigidPipeline:
    config: Config
    rematcher: LocalRematcher
    verifier: Scorer

    def register(self, pair: ScanPair, *, initial: Tensor | None = None) -> Registration:
        candidates = search_poses(pair, self.verifier, initial, self.config.pose_search)
        return self.conclude(pair, candidates, initial)

    def refine(self, pair: ScanPair, initial: Tensor) -> Registration:
        candidates = candidate_near(pair, self.verifier, initial, self.config.pose_search)
        return self.conclude(pair, candidates, initial, binding=True)

    def conclude(
        self, pair: ScanPair, candidates: Candidates, initial: Tensor | None, binding: bool = False
    ) -> Registration:
        """The search has found candidates; the pose, the residual and the verdict come from the real points."""
        matched = candidates.matched
        matches = rematch_inliers(matched, self.rematcher, candidates.poses[0], pair.voxel_size)
        finish = Finish(
            pair.dense(matched),
            self.config.finish,
            Correspondences(*(part.cpu() for part in matches)),
            pair.fits_scale,
            find_sensors=partial(find_sensors, matched.scans),
            planes=matched.planes,
        )
        believed = None if initial is None else matched.to_working(initial)
        fit, confidence, rivals, doubt = Judge(finish, self.verifier, self.config, believed, binding, pair.up)(
            candidates
        )
        if fit.matches is None:  # a rival has won
            matches = rematch_inliers(matched, self.rematcher, fit.pose.to(candidates.poses), pair.voxel_size)
        fit = finish.complete(fit)
        information = fit.adjustment.information if fit.adjustment else None
        rival = sum(chance for _, chance in rivals)
        outcome = Outcome(
            matched, fit.pose, confidence, rival, matches, information=information, rivals=rivals, doubt=doubt
        )
        return report(pair, outcome, self.config.verdict)
