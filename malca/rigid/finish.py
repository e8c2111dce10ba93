"""From a chosen pose to the final one: rematching, a weighted SVD, and refinement on the finest level."""

import torch
from torch import Tensor

from malca.geometry.procrustes import weighted_svd
from malca.geometry.scale import sample_rows
from malca.matches import Matches
from malca.matching.rematcher import LocalRematcher
from malca.rigid.pairing import Pairing
from malca.rigid.refinement import Anchors, refine_poses

_RADII = (2.0, 1.5, 1.5, 1.2, 1.0, 1.0)
_POINTS = 6000
_ANCHOR_WEIGHT = 3.0  # of all the matches together, in surface points


def rematch(pairing: Pairing, rematcher: LocalRematcher, pose: Tensor | None) -> Matches:
    """Grow the matches that agree with ``pose``, or all of them."""
    matches = pairing.matches
    if pose is not None:
        agree = pairing.match_set.inliers(pose[None])[0] > 0
        matches = Matches(matches.indices[:, agree], matches.scores[:, agree])
    return rematcher(*pairing.vectors, *pairing.points, matches)


def fit_matches(pairing: Pairing, matches: Matches) -> Tensor:
    return weighted_svd(*matches.gather(*pairing.points), matches.scores).matrix[0]


def refine(pairing: Pairing, pose: Tensor, matches: Matches) -> Tensor:
    surface = pairing.source.surface
    ends = sample_rows(torch.cat([surface.index.points, surface.normals], 1), _POINTS).split(3, 1)
    anchors = Anchors(
        *matches.gather(*pairing.points), matches.scores * (_ANCHOR_WEIGHT / matches.scores.sum().clamp(min=1))
    )
    return refine_poses(pose[None], *ends, pairing.target.surface, anchors, _RADII)[0]
