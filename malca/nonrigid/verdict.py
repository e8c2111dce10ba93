"""Whether to trust a warp, and which part of the evidence failed."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from malca.config import VerdictConfig
from malca.geometry.surface import Fit
from malca.nonrigid.search import Rival
from malca.nonrigid.whole import Misfit
from malca.reporting.verdict import Verdict

RIGHT_WITHIN = 3.5  # voxels: a right point's error, and a right warp's mean error
_LEAST_STIFFNESS = 0.002
_BARE, _OVERSTRETCHED, _DISTORTED, _SURE = 0.03, 0.13, 0.115, 6.0  # of whole shapes: shares, and log odds
_TORN, _SEEN_THROUGH, _CHANCE_MATCHES = 0.22, 0.03, 45  # of views: voxels, a share, and a count


def whole_log_odds(misfit: Misfit) -> float:
    """That a warp between whole shapes is right, were it the only one. Holes bare one side only, a lost limb both."""
    bare = math.sqrt((misfit.bare_source + 0.003) * (misfit.bare_target + 0.003))
    odds = -3 * math.log(bare / _BARE) - 3 * math.log((misfit.stretch + 0.01) / _OVERSTRETCHED)
    return min(_SURE, odds - 60 * max(0, misfit.distortion - _DISTORTED))


def view_log_odds(verified: float, votes: float) -> float:
    """The verifier's, but a few dozen matches are no proof: sparse noise yields as many."""
    return min(verified, 6 * math.log((votes + 1) / _CHANCE_MATCHES))


def rival_log_odds(places: Tensor, rivals: Sequence[Rival]) -> float:
    """That one of the rivals is right, among those that cannot be if the warp to ``places`` is."""
    distinct = (rival for rival in rivals if (rival.places - places).norm(dim=1).mean() > RIGHT_WITHIN)
    return float(torch.tensor([-math.inf, *(rival.log_odds for rival in distinct)]).logsumexp(0))


def whole_faults(misfit: Misfit) -> str:
    if misfit.stretch > _OVERSTRETCHED and misfit.bare_source + misfit.bare_target < 0.1:
        return f"the warp stretches the surface by {misfit.stretch:.0%} on average: the shapes differ too much"
    if misfit.distortion > _DISTORTED and misfit.bare_source + misfit.bare_target < _BARE:
        return "the warp changes distances along the surface: parts are swapped, or they touch in one shape only"
    return (
        f"the warp leaves {misfit.bare_source:.0%} of the source's surface and {misfit.bare_target:.0%} of the "
        "target's bare: a part found no partner"
    )


def view_faults(figures: Mapping[str, Tensor]) -> str:
    evidence = {name: float(figure) for name, figure in figures.items()}
    if (violations := math.exp(evidence["violation_rate"])) > _SEEN_THROUGH:
        return f"the warp leaves {violations:.0%} of the source bare, where the target's sensor saw empty space"
    if math.exp(evidence["mean_strain"]) > _TORN:
        return "the warp stretches or tears the surface to reach its matches"
    return (
        f"too little overlap: {1 - evidence['source_overlap']:.0%} of the source's surface is left bare, "
        f"and {evidence['unmatched_share']:.0%} is far from any match"
    )


def judge_warp(
    log_odds: float, rival_odds: float, fault: str, fit: Fit, size_ratio: float, config: VerdictConfig
) -> tuple[Verdict, float]:
    """The verdict, and the chance that the rival is right instead. ``fault`` words the warp's own worst evidence."""
    confidence, rival, _ = torch.tensor([log_odds, rival_odds, 0.0]).softmax(0).tolist()
    slides = fit.stiffness < _LEAST_STIFFNESS and fit.overlap > 0
    if slides:
        confidence = min(confidence, config.success_confidence * fit.stiffness / _LEAST_STIFFNESS)
    if confidence >= config.success_confidence:
        reason = "the warped source agrees with the target where they overlap, and no other warp comes close"
    elif size_ratio > config.suspect_size_ratio:
        reason = f"the sizes suggest different units: one cloud is about {size_ratio:,.0f} times as large as the other"
    elif slides and fit.overlap > 0.3:
        reason = "the shape slides: like a plane, a tube or a sphere, the overlap leaves a motion unconstrained"
    elif rival > (1 - confidence) / 2:
        reason = "a second warp fits about as well: the shape is nearly symmetric, so give landmarks or an initial warp"
    else:
        reason = fault
    return Verdict(confidence >= config.success_confidence, confidence, reason), rival
