"""Whole-body postures, in which the joints act together. Independent angles would cancel along a limb or a spine.

A posture gives each joint's angles about x, y and z in radians, for the left side. Bones that share a joint's name,
such as those of the spine, share its angles.
"""

from collections import Counter

import numpy as np
from numpy.random import Generator

from malca.simulation.skeletons import Skeleton

Posture = dict[str, tuple[float, float, float]]

_LIMBS = {"shoulder": 0, "elbow": 0, "wrist": 0, "hip": 1, "knee": 1, "ankle": 1}
_OWN_WAY = 0.25  # the chance that a limb follows another posture than the body's
# The spread of the angles by which a whole chain twists and bends, on top of any posture.
_SWAY = {
    "spine": (0.3, 0.25, 0.35), "neck": (0.25, 0.4, 0.45), "head": (0.15, 0.2, 0.2), "tail": (0, 1.0, 1.0),
    "trunk": (0, 1.0, 0.6), "wing": (0.9, 0.2, 0.5),
}  # fmt: skip


def _pitched(**pitches: float) -> Posture:
    return {joint: (0, pitch, 0) for joint, pitch in pitches.items()}


QUADRUPED: dict[str, Posture] = {
    "standing": {},
    "sitting": _pitched(hips=-1.1, spine=0.5, neck=0.6, tail=1.0, hip=-0.9, knee=1.5, ankle=-1.3, shoulder=0.6),
    "lying": _pitched(neck=-0.4, head=0.3, hip=-1.1, knee=1.6, ankle=-1.9, shoulder=0.4, elbow=-1.8),
    "kneeling": _pitched(hip=-1.0, knee=1.5, ankle=-1.9, shoulder=0.2, elbow=-1.4, wrist=2.5),
    "on its side": _pitched(hip=-0.5, knee=0.3, shoulder=-0.4, elbow=-0.3)
    | {"hips": (1.3, 0, 0), "spine": (-0.7, 0.4, -0.3), "neck": (-0.4, 0, -0.6)},
    "curled forward": _pitched(spine=1.6, neck=1.1, head=0.3, tail=-2.2, hip=-1.0, knee=1.0, ankle=-1.0, elbow=-1.2)
    | {"hips": (1.2, -0.7, 0)},
    "curled sideways": _pitched(hip=-1.0, knee=1.3, ankle=-1.5, shoulder=0.3, elbow=-1.5)
    | {"hips": (-0.3, 0, -0.8), "spine": (0, 0.3, 1.6), "neck": (0, 0.3, 1.1), "tail": (0, -0.3, -2.2)},
    "stretching": _pitched(hips=0.6, spine=-0.6, neck=-0.5, tail=1.3, hip=-0.5, shoulder=-1.1, elbow=-0.4),
    "leaping": _pitched(spine=-0.4, neck=0.3, tail=0.5, hip=1.1, knee=-0.3, ankle=0.4, shoulder=-1.1, elbow=-0.3),
    "gathered": _pitched(hips=-0.6, spine=1.2, neck=-0.4, hip=-0.7, knee=0.4, ankle=-0.5, shoulder=0.4, wrist=1.0),
    "rearing": _pitched(hips=-1.0, spine=-0.3, neck=1.0, hip=0.6, knee=0.5, shoulder=-0.3, elbow=-1.0, wrist=1.6),
    "crouching": _pitched(spine=0.3, neck=0.5, head=-0.6, hip=-0.8, knee=1.1, ankle=-1.0, shoulder=0.7, elbow=-1.4),
    "sprawling": {"hip": (0.7, -0.6, 0.4), "knee": (0, 0.7, 0), "shoulder": (0.7, -0.6, 0), "spine": (1.0, 0, 0.6)},
    "looking back": {"spine": (0, 0, 1.0), "neck": (0, -0.3, 1.4), "head": (0, 0, 0.4)},
}  # fmt: skip

BIPED: dict[str, Posture] = {
    "standing": {"shoulder": (-1.0, 0, 0), "hip": (-0.15, 0, 0)},
    "sitting": _pitched(hip=-1.5, knee=1.4, spine=0.2) | {"shoulder": (-0.9, -0.4, 0), "elbow": (0, 0, -1.0)},
    "crouching": _pitched(hips=0.4, spine=0.6, neck=-0.4, hip=-2.0, knee=2.1, ankle=-0.5) | {"shoulder": (0, 0, -1.4)},
    "curled": _pitched(spine=1.0, neck=0.5, hip=-1.9, knee=2.1) | {"shoulder": (-0.8, -0.9, 0), "elbow": (0, 0, -2.1)},
    "bowing": _pitched(hips=1.0, spine=0.7, hip=-1.1) | {"shoulder": (-0.9, -1.3, 0)},
    "reaching up": _pitched(spine=-0.4, hip=0.2, ankle=0.6) | {"shoulder": (1.7, 0, -0.2)},
    "hands on head": {"shoulder": (1.1, 0, -0.3), "elbow": (1.9, 0, -0.4), "spine": (0.4, 0, 0.3)},
    "hands on hips": {"shoulder": (-0.3, 0.2, 0.2), "elbow": (-1.5, 0, -0.3), "hip": (0.3, 0, 0.3)},
    "limbs crossed": {"shoulder": (-0.9, -0.5, -1.1), "elbow": (0, 0, -1.8), "hip": (-0.35, -0.3, 0.2)},
    "cross-legged": {"hip": (0, -1.6, 0.7), "knee": (-1.0, 1.9, 0), "shoulder": (-0.7, -0.5, 0)},
    "kneeling": _pitched(hip=0.3, knee=1.9, ankle=0.7, spine=-0.3) | {"shoulder": (-0.9, 0.8, 0)},
    "kicking": {"hip": (0.9, -0.6, 0.3), "spine": (0, 0, 0.8), "shoulder": (0.6, -0.8, 0), "elbow": (0, 0, -1.6)},
}


def random_play(rng: Generator, skeleton: Skeleton) -> np.ndarray:
    """Angles ``(B, 3)`` that each joint takes by itself, within its limits."""
    low, high = np.array([bone.limits for bone in skeleton]).transpose(2, 0, 1)
    return (low + (high - low) * rng.beta(0.7, 0.7, low.shape)) * rng.uniform(0.4, 1.1, (len(low), 1))


def random_posture(rng: Generator, skeleton: Skeleton, postures: dict[str, Posture]) -> np.ndarray:
    """Angles ``(B, 3)``: most of the way into one of the ``postures`` or its mirror image."""

    def draw() -> dict[str, np.ndarray]:
        extent, posture = rng.uniform(0.65, 1.15), list(postures.values())[rng.integers(len(postures))]
        return {joint: extent * np.array(angles) for joint, angles in posture.items()}

    body, handedness = draw(), rng.choice([-1, 1])
    body |= {joint: body.get(joint, 0) + rng.normal(0, spread) for joint, spread in _SWAY.items()}
    limbs = {(limb, side): draw() if rng.random() < _OWN_WAY else body for limb in (0, 1) for side in (-1, 1)}
    sharing, angles = Counter((bone.joint, bone.side) for bone in skeleton), np.zeros((len(skeleton), 3))
    for k, bone in enumerate(skeleton):
        posture, mirror = limbs.get((_LIMBS.get(bone.joint, -1), bone.side), body), bone.side or handedness
        if bone.joint in posture:
            angles[k] = posture[bone.joint] * (mirror, 1, mirror) / sharing[bone.joint, bone.side]
    return angles
