"""What the caller knows beforehand: a pose or a warp to start from, and landmarks."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from malca.geometry.procrustes import fit_from_moments
from malca.nonrigid.graph import NodeMotions
from malca.nonrigid.surface_pair import SurfacePair
from malca.scans.inputs import as_points
from malca.scans.matched import MatchedPair
from malca.warp_field import WarpField

_FARTHEST_LANDMARK = 30.0  # voxels from its cloud, which may be a view that misses it


class Start(NamedTuple):
    motions: NodeMotions
    given: bool  # by the caller
    bent: bool  # whether it is a warp, and not a pose


def start_from(initial: Tensor | WarpField | None, matched: MatchedPair, surfaces: SurfacePair) -> Start:
    if not isinstance(initial, WarpField):
        pose = surfaces.initial if initial is None else matched.to_working(initial)
        return Start(surfaces.graph.rigid(pose), initial is not None, False)
    nodes = surfaces.graph.nodes
    places, jacobians = map(torch.from_numpy, initial.motion(matched.source.frame.to_caller(nodes).numpy(force=True)))
    rotations = fit_from_moments(jacobians.to(nodes), nodes, nodes).matrix[:, :3, :3]
    return Start(NodeMotions(rotations, matched.target.frame.to_working(places)), True, True)


def as_landmarks(landmarks: Any) -> tuple[Tensor, Tensor] | None:
    """Pairs with a place that is not finite, as a missing landmark is written, are left out."""
    if not hasattr(landmarks, "__len__") or len(landmarks) != 2:
        raise ValueError("landmarks must be two arrays (K, 3): places on the source, and the same places on the target")
    own, other = (torch.tensor(as_points(side, "each side of landmarks")).double() for side in landmarks)
    if len(own) != len(other):
        raise ValueError(f"both sides of landmarks must be equally long, got {len(own)} and {len(other)}")
    known = own.isfinite().all(1) & other.isfinite().all(1)
    return (own[known], other[known]) if known.any() else None


def check_landmarks(surfaces: SurfacePair) -> None:
    if surfaces.landmarks is None:
        return
    for name, shape, places in zip(("source", "target"), surfaces.shapes, surfaces.landmarks, strict=False):
        if far := int((shape.surface.tree.query(places)[0] > _FARTHEST_LANDMARK).sum()):
            raise ValueError(f"{far} of the {name}'s landmarks lie far from it; they must be in its frame and units")
