"""The rigid pipeline."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from malca.config import Config
from malca.matching.correspondences import Correspondences
from malca.matching.rematcher import LocalRematcher
from malca.nn.scorer import Scorer
from malca.outcome import Outcome, report
from malca.result import Registration
from malca.rigid.finish import Finish
from malca.rigid.rematching import rematch_inliers
from malca.rigid.search import search_poses
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair

_CAMERA_FOCUS = 0.75  # the length of the mean ray: 1 for a narrow view, 0.5 for a half sphere


@dataclass(frozen=True)
class RigidPipeline:
    config: Config
    rematcher: LocalRematcher
    verifier: Scorer

    def register(self, pair: ScanPair, *, initial: Tensor | None = None) -> Registration:
        candidates = search_poses(pair, self.verifier, initial, self.config.pose_search)
        matches = rematch_inliers(candidates.matched, self.rematcher, candidates.poses[0], pair.voxel_size)
        finish = Finish(
            pair.dense(candidates.matched),
            self.config.finish,
            Correspondences(*(part.cpu() for part in matches)),
            find_cameras=lambda: _cameras(candidates.matched),
        )
        fit, chances = finish(candidates.poses[0].cpu()), candidates.chances.tolist()
        outcome = Outcome(
            candidates.matched, fit.pose.to(candidates.poses), chances[0], sum(chances[1:]), matches,
            information=fit.adjustment.information if fit.adjustment else None,
            rivals=tuple(zip(candidates.poses[1:].cpu(), chances[1:], strict=True)),
        )  # fmt: skip
        return report(pair, outcome, self.config.verdict)


def _cameras(matched: MatchedPair) -> tuple[Tensor, Tensor] | None:
    """Where both sensors were, if both views are as narrow as a camera's.

    They are searched for, so that the pose does not depend on where a frame's origin lies.
    """
    places = []
    for scan in matched.scans:
        if (place := scan.sensor_place) is None or F.normalize(scan.surface.points - place).mean(
            0
        ).norm() < _CAMERA_FOCUS:
            return None
        places.append(place.cpu())
    return places[0], places[1]
