"""Random skeletons at rest, with the flesh around each bone. x is forward, y left and z up."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

_FIXED = ((0, 0), (0, 0), (0, 0))
_SPINE = ((-0.2, 0.2), (-0.22, 0.22), (-0.25, 0.25))
_NECK = ((-0.3, 0.3), (-0.45, 0.45), (-0.5, 0.5))


class Bone(NamedTuple):
    parent: int  # -1 for the root
    start: np.ndarray  # the joint about which it turns
    end: np.ndarray
    radii: np.ndarray  # at the start, the middle and the end
    squash: np.ndarray  # of its cross-section, along x, y and z
    limits: np.ndarray  # (3, 2): the least and greatest angle about each axis


class Skeleton(list[Bone]):
    def grow(
        self, parent: int, step: Any, radii: Any, limits: Any = _FIXED, shift: Any = 0.0, squash: Any = (1, 1, 1)
    ) -> int:
        """Add a bone that starts ``shift`` from its parent's end, and return its place."""
        start = (self[parent].end if parent >= 0 else np.zeros(3)) + shift
        self.append(Bone(parent, start, start + step, *(np.array(x, float) for x in (radii, squash, limits))))
        return len(self) - 1

    def mirror_from(self, first: int) -> None:
        """Give the bones from ``first`` on a twin on the other side."""
        count, flip = len(self) - first, np.array([1, -1, 1])
        for bone in self[first:]:
            parent = bone.parent + count * (bone.parent >= first)
            limits = np.sort(bone.limits * -flip[:, None])
            self.append(bone._replace(parent=parent, start=bone.start * flip, end=bone.end * flip, limits=limits))


def _hinge(low: float, high: float, play: float = 0.08) -> tuple[tuple[float, float], ...]:
    return (-play, play), (low, high), (-play, play)


def _heading(length: float, pitch: float) -> np.ndarray:
    return length * np.array([np.cos(pitch), 0, np.sin(pitch)])


def biped(rng: Generator) -> Skeleton:
    """Mostly people, thin or stout and in loose clothes or a skirt; sometimes a creature with other proportions."""
    u, body = rng.uniform, Skeleton()
    spread = 0.07 if rng.random() < 0.7 else 0.25

    def about(*values: float) -> np.ndarray:
        return np.array(values) * rng.lognormal(0, spread) * rng.lognormal(0, 0.06, len(values))

    girth, flat = u(0.8, 1.2), (u(0.62, 0.85), 1, 0.8)
    hips = body.grow(-1, about(0, 0, 0.12), girth * about(0.16, 0.155, 0.135), squash=flat)
    waist = body.grow(hips, about(0.01, 0, 0.16), girth * about(0.135, 0.135, 0.15), _SPINE, squash=flat)
    chest = body.grow(waist, about(-0.015, 0, 0.15), girth * about(0.15, 0.165, 0.15), _SPINE, squash=flat)
    neck = body.grow(chest, about(0.025, 0, 0.13), about(0.06, 0.05, 0.05), _SPINE, (0, 0, 0.06))
    skull = about(0.065, 0.09, 0.095)
    head = body.grow(neck, about(-0.02, 0, 0.09), skull, _NECK, (0.03, 0, 0), (1.05, 0.85, 1))
    body.grow(head, about(0.02, 0, -0.03), about(0.01, 0.012, 0.014), shift=(skull[2], 0, 0))
    if rng.random() < 0.3:  # hair, a hat or a horn
        body.grow(head, rng.normal((-0.08, 0, 0), (0.05, 0.01, 0.08)), u(0.02, 0.08, 3), _SPINE)
    if rng.random() < 0.15:
        _chain(rng, body, hips, _heading(u(0.3, 0.9), u(2.8, 3.7)), u(0.03, 0.1), (-0.1, 0, -0.1))
    if rng.random() < 0.15:
        body.grow(hips, (0, 0, -u(0.25, 0.6)), (0.14, u(0.19, 0.23), u(0.22, 0.32)), _SPINE, squash=(0.85, 1, 0.35))

    side, sleeve, trouser = len(body), u(0.8, 1.35), u(0.85, 1.25)
    body.grow(hips, (0, 0, -0.04), about(0.07, 0.075, 0.07) * u(0.6, 1.1), shift=(-0.05, 0.065, -0.13))
    body.grow(chest, (0.01, 0, -0.03), about(0.05, 0.055, 0.055) * u(0.4, 1.1), shift=(0.065 * girth, 0.07, -0.03))
    collar = body.grow(chest, about(0, 0.15, -0.01), about(0.05, 0.05, 0.055), _hinge(0, 0, 0.2), (0, 0.03, 0.06))
    shoulder = ((-1.1, 1.1), (-0.9, 0.6), (-1.2, 0.5))
    arm = body.grow(collar, about(0, 0.25, -0.12), sleeve * about(0.052, 0.047, 0.037), shoulder)
    arm = body.grow(arm, about(0.02, 0.23, -0.1), about(0.041, 0.037, 0.025), ((-0.2, 0.2), (-0.8, 0), (-1.9, 0.1)))
    hand = about(0, 0.14, -0.06)
    body.grow(arm, hand, about(0.028, 0.045, 0.03), _hinge(-0.9, 0.9, 0.45), squash=(1, 0.8, 0.55))
    body.grow(len(body) - 1, (0.06, 0.03, -0.03), about(0.018, 0.015, 0.013), shift=-0.75 * hand)
    hip = ((-0.25, 0.55), (-1.4, 0.55), (-0.4, 0.5))
    leg = body.grow(hips, about(0.01, 0.08, -0.42), trouser * about(0.085, 0.075, 0.055), hip, (0, 0.085, -0.15))
    calf = about(0.053, 0.056, 0.034) * trouser + (0, 0, u(0, 0.025))
    leg = body.grow(leg, about(-0.02, 0.06, -0.41), calf, _hinge(-0.1, 1.7))
    body.grow(leg, about(0.18, 0.03, -0.025), about(0.045, 0.042, 0.03), _hinge(-0.3, 0.7, 0.2), (-0.02, 0, -0.04))
    body.mirror_from(side)
    return body


def quadruped(rng: Generator) -> Skeleton:
    """Anything from a lizard to a giraffe. One in seven has lost its forelegs, and is a bird or a dinosaur."""
    u, body = rng.uniform, Skeleton()
    girth, narrow, length = u(0.13, 0.26), (1, u(0.7, 1), 1), u(0.2, 0.33)
    profile = girth * np.interp(np.arange(7), [0, 2, 4, 6], u(0.8, 1.1, 4))
    rump = body.grow(-1, _heading(length, u(-0.2, 0.05)), profile[:3], squash=narrow)
    belly = body.grow(rump, _heading(length, u(-0.15, 0.1)), profile[2:5] * (1, 1.03, 1), _SPINE, squash=narrow)
    chest = body.grow(belly, _heading(0.8 * length, u(0, 0.3)), profile[4:], _SPINE, squash=narrow)
    if rng.random() < 0.2:
        body.grow(belly, (u(-0.2, 0.1), 0, 0.01), girth * u(0.4, 0.7, 3), shift=(0, 0, 0.8 * girth))
    head, reach, rise, thick = chest, u(0.05, 0.2), u(0.1, 1.1), girth * np.linspace(u(0.55, 0.85), u(0.25, 0.5), 7)
    for k in range(3):
        step = _heading(reach, rise + rng.normal(0, 0.2))
        head = body.grow(head, step, thick[2 * k : 2 * k + 3], 0.6 * np.array(_NECK), squash=(1, u(0.65, 0.9), 1))
    skull, muzzle = u(0.07, 0.13), _heading(u(0.1, 0.34), u(-1.1, 0))
    head = body.grow(head, muzzle, skull * np.array([1, u(0.65, 1), u(0.3, 0.6)]), _NECK, squash=(1, 0.8, 1))
    if rng.random() < 0.1:
        _chain(rng, body, head, _heading(u(0.3, 0.7), -1), 0.5 * skull, 0)
    if rng.random() < 0.9:
        tail = _heading(u(0.15, 0.8), u(2.7, 4.2))
        _chain(rng, body, rump, tail, u(0.02, 0.06), (-length - 0.8 * girth, 0, 0.5 * girth))

    side, ear = len(body), u(0.02, 0.035) if rng.random() < 0.85 else u(0.05, 0.14)
    root = np.array([0, 0.5 * skull, 0.7 * skull]) - muzzle
    body.grow(head, rng.normal((0, 0.04, 0.07), 0.025), (ear, ear, 0.6 * ear), _SPINE, root, (0.55, 1, 1))
    height, shin, paw = u(0.4, 1.0), u(0.022, 0.04) if rng.random() < 0.6 else u(0.04, 0.09), u(0.02, 0.1)
    for hind in (True,) if rng.random() < 1 / 7 else (True, False):
        zigzag, lengths = u(0.3, 1) * (1 if hind else -0.4), height * np.array([0.32, 0.34, 0.3]) * u(0.85, 1.15, 3)
        top, knee = max(1.3 * shin, girth * u(0.45, 0.7) * (1 if hind else 0.75)), shin * u(1.4, 2.1)
        socket = (-length * hind, 0.55 * girth * narrow[1] + 0.01, -0.1 * girth)
        step = _heading(lengths[0], 0.5 * zigzag - 1.57) + np.array([0, 0.03, 0])
        radii = top, 0.6 * top + 0.4 * knee, knee
        leg = body.grow(rump if hind else chest, step, radii, _hinge(-0.7, 0.6, 0.17), socket, (1, 0.7, 1))
        step, radii = _heading(lengths[1], -0.6 * zigzag - 1.57), (knee, 0.4 * knee + 0.6 * shin, 1.15 * shin)
        leg = body.grow(leg, step, radii, _hinge(-0.3, 0.7) if hind else _hinge(-1, 0.2), squash=(1, 0.8, 1))
        radii = tuple(shin * np.array([1.15, 0.85, 1.1]))
        leg = body.grow(leg, _heading(lengths[2], -1.55), radii, _hinge(-1, 0.3) if hind else _hinge(-0.1, 1.5))
        body.grow(leg, (paw, 0, -u(0.02, 0.09)), shin * np.array([1, 1.1, u(1, 1.5)]), _hinge(-0.4, 1))
    body.mirror_from(side)
    return body


def _chain(rng: Generator, body: Skeleton, parent: int, span: np.ndarray, radius: float, shift: Any) -> None:
    """A tail or a trunk."""
    radii = np.interp(np.arange(9), [0, 4, 8], radius * np.array([1, rng.uniform(0.6, 1.4), 0.5])).clip(0.016)
    for k in range(4):
        step = span / 4 + rng.normal(0, 0.02) * np.array([0, 0, 1])
        parent = body.grow(parent, step, radii[2 * k : 2 * k + 3], _NECK, 0 if k else shift)
