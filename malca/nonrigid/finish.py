"""From the graph's warp to the one that is returned: on the target's real surface, and through the landmarks.

Its matches are made as fine.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.geometry.normals import fit_normals
from malca.geometry.scale import sample_rows
from malca.matching.correspondences import Correspondences
from malca.matching.descent import Descent
from malca.matching.rematcher import LocalRematcher
from malca.nonrigid.graph import NodeMotions
from malca.nonrigid.search import likely
from malca.nonrigid.surface_pair import Deformation, SurfacePair
from malca.ops.neighbors import NeighborIndex
from malca.scans.frame import Frame
from malca.scans.matched import MatchedPair
from malca.warp_field import WarpField

_MOST_POINTS, _PLANE_POINTS, _REACH = 60_000, 6, 1.5  # the reach in voxels
_LANDMARK_REACH = 3.0


def onto_real_surface(deformation: Deformation, target: Tensor, frame: Frame) -> Deformation:
    """Each place near the ``target``'s own points drops onto the plane through the nearest few.

    The graph is too coarse for their detail. The pull fades with distance, so the overlap's edge leaves no step.
    """
    points, places = frame.to_working(sample_rows(target, _MOST_POINTS)), deformation.places
    distances, rows = NeighborIndex(points).query(places, _PLANE_POINTS, 2 * _REACH)
    near = (rows[:, -1] >= 0).nonzero()[:, 0]
    rows, shares = gather(rows, near), (3 * (1 - distances[near, :1] / _REACH)).clamp(0, 1)
    normals = fit_normals(points, rows)
    heights = ((gather(points, rows).mean(1) - places[near]) * F.normalize(normals, dim=1)).sum(1, keepdim=True)
    places = places.clone()
    places[near] += shares * heights * normals
    return deformation._replace(places=places)


def through_landmarks(deformation: Deformation, samples: Tensor, landmarks: Correspondences) -> Deformation:
    """Spreads what each landmark still misses over the surface around it. They are the last of the ``samples``."""
    count = len(landmarks.source)
    distances, rows = NeighborIndex(landmarks.source).query(samples, min(count, 4))
    weights = (distances + 1e-4) ** -2
    misses = gather(landmarks.target - deformation.places[-count:], rows)
    fading = (-(distances[:, :1] / _LANDMARK_REACH).square()).exp()
    shifts = (F.normalize(weights, p=1, dim=1)[..., None] * misses).sum(1)
    return deformation._replace(places=torch.addcmul(deformation.places, fading, shifts))


def finest_matches(
    matched: MatchedPair, surfaces: SurfacePair, rematcher: LocalRematcher, matches: Correspondences, warp: NodeMotions
) -> Correspondences:
    """The filtered ``matches``, carried down to the finest level by the rematcher's regions."""
    if not rematcher.neighbors:
        return likely(matches)
    expected, places = warp.move(surfaces.graph.attach(matches.source)), warp.move(surfaces.attachment)
    descent = Descent(rematcher.neighbors[0], matched.cell, reach=1.0)
    return descent(matches, expected, surfaces.source.points, places, surfaces.target.tree)


def warp_field(samples: Tensor, deformation: Deformation, source: Frame, target: Frame) -> WarpField:
    arrays = source.to_caller(samples), target.to_caller(deformation.places), deformation.jacobians.double()
    return WarpField(*(array.numpy(force=True) for array in arrays))
