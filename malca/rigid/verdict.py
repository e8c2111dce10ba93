"""Whether to trust a pose, and why, in plain words."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from malca._tensors import gather
from malca.rigid.evidence import stiffness
from malca.rigid.refinement import Surface

SUCCESS_CONFIDENCE = 0.7
_LEAST_STIFFNESS, _CONTACT = 0.002, 1.0
_SUSPECT_SIZE_RATIO = 8.0
HOPELESS_SIZE_RATIO = 30.0


class Fit(NamedTuple):
    overlap: float  # the larger of the shares of each cloud that lie on the other
    residual: float  # root mean square distance from the overlapping points to the other surface
    stiffness: float  # against the motion that the overlap resists least


class Verdict(NamedTuple):
    success: bool
    confidence: float
    reason: str


def measure_fit(moved: Surface, target: Surface) -> Fit:
    fits = []
    for own, other in ((moved, target), (target, moved)):
        partners = other.tree.query(own.points, 1, _CONTACT)[1][:, 0]
        touching = (partners >= 0).nonzero()[:, 0]
        points, normals = gather(own.points, touching), gather(own.normals, touching)
        others, other_normals = (gather(part, partners[touching]) for part in (other.points, other.normals))
        residual = ((others - points) * F.normalize(other_normals, dim=-1)).sum(-1).square().mean().sqrt()
        fits.append(Fit(len(touching) / len(partners), float(residual), _loosest(points, normals, other_normals)))
    return max(fits)


def _loosest(points: Tensor, normals: Tensor, other_normals: Tensor) -> float:
    """Pairs each normal with its partner's, so that their independent noise does not pass for shape."""
    other_normals = other_normals * (normals * other_normals).sum(-1, keepdim=True).sign()
    return float(stiffness(points[None], normals[None], torch.ones_like(points[None, :, 0]), other_normals[None])[0, 0])


def reach_verdict(confidence: float, rival: float, fit: Fit, size_ratio: float) -> Verdict:
    """``size_ratio`` is the larger cloud's size over the smaller's."""
    slides = fit.stiffness < _LEAST_STIFFNESS and fit.overlap > 0
    if slides:
        confidence = min(confidence, SUCCESS_CONFIDENCE * fit.stiffness / _LEAST_STIFFNESS)
    if confidence >= SUCCESS_CONFIDENCE:
        return Verdict(
            True, confidence, f"the clouds agree where they overlap ({fit.overlap:.0%}), and no other pose comes close"
        )
    if size_ratio > _SUSPECT_SIZE_RATIO:
        reason = (
            f"the sizes suggest different units: one cloud is about {size_ratio:,.0f} times as large as the other "
            "(if the units do agree, crop the larger one)"
        )
    elif slides and fit.overlap > 0.3:
        reason = "the shape slides: like a plane, a corridor or a sphere, the overlap leaves a motion unconstrained"
    elif rival > (1 - confidence) / 2:
        reason = "a second pose fits about as well: the shape is symmetric or repeats itself"
    else:
        reason = "too little overlap: no pose was found under which enough distinctive surface agrees"
    return Verdict(False, confidence, reason)
