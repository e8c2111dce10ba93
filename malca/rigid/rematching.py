"""Growing the matches that agree with a pose."""

from torch import Tensor

from malca.matches import Matches
from malca.matching.correspondences import Correspondences
from malca.matching.rematcher import LocalRematcher
from malca.scans.matched import MatchedPair, rematch


def rematch_inliers(pair: MatchedPair, rematcher: LocalRematcher, pose: Tensor, voxel_size: float) -> Correspondences:
    """``voxel_size`` is the one in which the rematcher's tolerance is given."""
    agree = pair.match_set.inliers(pose[None])[0] > 0
    inliers = Matches(pair.matches.indices[:, agree], pair.matches.scores[:, agree])
    return pair.locate(rematch(pair, rematcher, inliers, pair.voxel_size / voxel_size))
