"""Whether to trust a pose, and why, in plain words."""

import math
from typing import NamedTuple

import numpy as np

from malca.config import VerdictConfig

_OTHER_UNIT = 1.8  # the ratio of sizes from which it is worth a mention


class Motion(NamedTuple):
    """A shift, or a rotation vector, in the target's frame and unit."""

    vector: np.ndarray
    turns: bool

    @property
    def direction(self) -> str:
        unit = self.vector / np.linalg.norm(self.vector) * np.sign(self.vector[np.abs(self.vector).argmax()])
        return "({:.2f}, {:.2f}, {:.2f})".format(*unit.round(2) + 0.0)


class Doubt(NamedTuple):
    """What speaks against a pose, if anything is known to."""

    mirrored: bool = False
    scale: float | None = None  # by which the source would fit
    slides: Motion | None = None
    rival: Motion | None = None  # to a pose that fits as well
    conflicts: bool = False


class Verdict(NamedTuple):
    success: bool
    confidence: float
    reason: str


def reach_verdict(confidence: float, doubt: Doubt, overlap: float, size_ratio: float, config: VerdictConfig) -> Verdict:
    """``size_ratio`` is the larger cloud's size over the smaller's."""
    if confidence >= config.success_confidence:
        reason = f"the clouds agree where they overlap ({overlap:.0%}), and no other pose comes close"
        return Verdict(True, confidence, reason)
    return Verdict(False, confidence, _cause(doubt, size_ratio, config))


def _cause(doubt: Doubt, size_ratio: float, config: VerdictConfig) -> str:
    if size_ratio > config.suspect_size_ratio:
        return (
            f"the sizes suggest different units: one cloud is about {size_ratio:,.0f} times as large as the other; "
            "convert one or ask for a scale to be fitted, or, if the units do agree, crop the larger"
        )
    if doubt.mirrored:
        return "one cloud is mirrored, as by an export with a left-handed frame: negate one axis of it"
    if doubt.scale:
        return f"the clouds differ in scale: multiply the source by {doubt.scale:.4g}, or ask for a scale to be fitted"
    if doubt.slides:
        motion = "a turn about" if doubt.slides.turns else "a shift along"
        return (
            f"the shape slides: within the noise, nothing in the overlap resists {motion} {doubt.slides.direction} "
            "in the target's frame; include more of the scene"
        )
    if doubt.rival:
        size = float(np.linalg.norm(doubt.rival.vector))
        how = (
            f"is symmetric, and repeats after a turn of {math.degrees(size):.0f} degrees about"
            if doubt.rival.turns
            else f"repeats, or has several copies of the source, with a step of {size:.3g} along"
        )
        return f"a second pose fits about as well: the scene {how} {doubt.rival.direction}; give an initial pose"
    if doubt.conflicts:
        return "the surfaces come close but much of them does not coincide: the scene has changed, or a scan is bent"
    hint = f" (one is {size_ratio:.1f} times as large: are the units the same?)" if size_ratio > _OTHER_UNIT else ""
    return f"too little overlap: no pose was found under which enough distinctive surface of the clouds agrees{hint}"
