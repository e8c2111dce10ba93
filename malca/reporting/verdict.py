"""Whether to trust a pose, and why, in plain words."""

from typing import NamedTuple

from malca.config import VerdictConfig
from malca.geometry.surface import Fit

_LEAST_STIFFNESS = 0.002


class Verdict(NamedTuple):
    success: bool
    confidence: float
    reason: str


def reach_verdict(confidence: float, rival: float, fit: Fit, size_ratio: float, config: VerdictConfig) -> Verdict:
    """``size_ratio`` is the larger cloud's size over the smaller's."""
    slides = fit.stiffness < _LEAST_STIFFNESS and fit.overlap > 0
    if slides:
        confidence = min(confidence, config.success_confidence * fit.stiffness / _LEAST_STIFFNESS)
    if confidence >= config.success_confidence:
        return Verdict(
            True, confidence, f"the clouds agree where they overlap ({fit.overlap:.0%}), and no other pose comes close"
        )
    if size_ratio > config.suspect_size_ratio:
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
