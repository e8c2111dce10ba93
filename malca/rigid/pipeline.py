"""The rigid pipeline."""

from dataclasses import dataclass

from torch import Tensor

from malca.config import Config
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.outcome import Outcome, report
from malca.result import Registration
from malca.rigid.finish import refine
from malca.rigid.rematching import rematch_inliers
from malca.rigid.search import search_poses
from malca.scans.pair import ScanPair


@dataclass(frozen=True)
class RigidPipeline:
    config: Config
    rematcher: LocalRematcher
    verifier: Scorer

    def register(self, pair: ScanPair, *, initial: Tensor | None = None) -> Registration:
        candidates = search_poses(pair, self.verifier, initial, self.config.pose_search)
        matches = rematch_inliers(candidates.matched, self.rematcher, candidates.poses[0], pair.voxel_size)
        pose = refine(candidates.matched, candidates.poses[0], matches, self.config.finish)
        chances = candidates.chances
        outcome = Outcome(candidates.matched, pose, float(chances[0]), float(chances[1:].sum()), matches)
        return report(pair, outcome, self.config.verdict)
