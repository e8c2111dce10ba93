"""Random skeletons at rest, with the flesh around each bone. x is forward, y left and z up."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

_FIXED = ((0, 0), (0, 0), (0, 0))
_SPINE = ((-0.2, 0.2), (-0.22, 0.22), (-0.25, 0.25))
_NECK = ((-0.3, 0.3), (-0.45, 0.45), (-0.5, 0.5))
# The parts that bipeds and quadrupeds have in common. A limb's bones are named after the joint at their start.
PARTS = ("hips", "spine", "neck", "head", "tail", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")


class Bone(NamedTuple):
    parent: int  # -1 for the root
    part: str  # one of `PARTS`
    joint: str  # its name in a posture; empty if no posture moves it
    side: int  # 1 on the left, -1 on the right, 0 in the middle
    start: np.ndarray  # the joint about which it turns
    end: np.ndarray
    radii: np.ndarray  # at the start, the middle and the end
    squash: np.ndarray  # of its cross-section, along x, y and z
    limits: np.ndarray  # (3, 2): the least and greatest angle of its own play about each axis


class Skeleton(list[Bone]):
    def grow(
        self,
        parent: int,
        joint: str,
        step: Any,
        radii: Any,
        limits: Any = _FIXED,
        shift: Any = 0.0,
        squash: Any = (1, 1, 1),
    ) -> int:
        """Add a bone that starts ``shift`` from its parent's end, and return its place."""
        start = (self[parent].end if parent >= 0 else np.zeros(3)) + shift
        part = joint if joint in PARTS else self[parent].part
        shape = (np.array(x, float) for x in (radii, squash, limits))
        self.append(Bone(parent, part, joint, 0, start, start + step, *shape))
        return len(self) - 1

    def mirror_from(self, first: int) -> None:
        """Give the bones from ``first`` on, which are on the left, a twin on the right."""
        count, flip = len(self) - first, np.array([1, -1, 1])
        self[first:] = [bone._replace(side=1) for bone in self[first:]]
        for bone in self[first:]:
            parent, limits = bone.parent + count * (bone.parent >= first), np.sort(bone.limits * -flip[:, None])
            twin = bone._replace(parent=parent, side=-1, start=bone.start * flip, end=bone.end * flip, limits=limits)
            self.append(twin)


def _hinge(low: float, high: float, play: float = 0.08) -> tuple[tuple[float, float], ...]:
    return (-play, play), (low, high), (-play, play)


def _heading(length: float, pitch: float) -> np.ndarray:
    return length * np.array([np.cos(pitch), 0, np.sin(pitch)])


def _about(rng: Generator, spread: float, *values: float) -> np.ndarray:
    return np.array(values) * rng.lognormal(0, spread) * rng.lognormal(0, 0.06, len(values))


def biped(rng: Generator) -> Skeleton:
    """Mostly people, thin or stout and in loose clothes or a skirt; sometimes a creature with other proportions."""
    u, body = rng.uniform, Skeleton()
    about, girth = partial(_about, rng, 0.07 if rng.random() < 0.7 else 0.25), u(0.8, 1.2)
    flat = u(0.62, 0.85), 1, 0.8
    hips = body.grow(-1, "hips", about(0, 0, 0.12), girth * about(0.16, 0.155, 0.135), squash=flat)
    _upper_body(rng, body, hips, about, girth, flat)
    if rng.random() < 0.12:
        _chain(rng, body, hips, "tail", _heading(u(0.3, 0.9), u(2.8, 3.7)), u(0.03, 0.1), (-0.1, 0, -0.1))
    if rng.random() < 0.15:  # a skirt or a coat
        radii = 0.14, u(0.19, 0.23), u(0.22, 0.32)
        body.grow(hips, "", (0, 0, -u(0.25, 0.6)), radii, _SPINE, squash=(0.85, 1, 0.35))

    side, trouser = len(body), u(0.85, 1.25)
    body.grow(hips, "", (0, 0, -0.04), about(0.07, 0.075, 0.07) * u(0.6, 1.1), shift=(-0.05, 0.065, -0.13))
    hip, thigh = ((-0.25, 0.55), (-1.4, 0.55), (-0.4, 0.5)), trouser * about(0.085, 0.075, 0.055)
    leg = body.grow(hips, "hip", about(0.01, 0.08, -0.42), thigh, hip, (0, 0.085, -0.15))
    calf = about(0.053, 0.056, 0.034) * trouser + (0, 0, u(0, 0.025))
    leg = body.grow(leg, "knee", about(-0.02, 0.06, -0.41), calf, _hinge(-0.1, 1.7))
    foot = about(0.18, 0.03, -0.025), about(0.045, 0.042, 0.03)
    body.grow(leg, "ankle", *foot, _hinge(-0.3, 0.7, 0.2), (-0.02, 0, -0.04))
    body.mirror_from(side)
    return body


def _upper_body(rng: Generator, body: Skeleton, hips: int, about: Callable, girth: float, flat: Any) -> None:
    u = rng.uniform
    waist = body.grow(hips, "spine", about(0.01, 0, 0.16), girth * about(0.135, 0.135, 0.15), _SPINE, squash=flat)
    chest = body.grow(waist, "spine", about(-0.015, 0, 0.15), girth * about(0.15, 0.165, 0.15), _SPINE, squash=flat)
    neck = body.grow(chest, "neck", about(0.025, 0, 0.13), about(0.06, 0.05, 0.05), _SPINE, (0, 0, 0.06))
    skull = about(0.065, 0.09, 0.095)
    head = body.grow(neck, "head", about(-0.02, 0, 0.09), skull, _NECK, (0.03, 0, 0), (1.05, 0.85, 1))
    body.grow(head, "", about(0.02, 0, -0.03), about(0.01, 0.012, 0.014), shift=(skull[2], 0, 0))
    if rng.random() < 0.3:  # hair, a hat or a horn
        body.grow(head, "", rng.normal((-0.08, 0, 0), (0.05, 0.01, 0.08)), u(0.02, 0.08, 3), _SPINE)

    side, sleeve = len(body), u(0.8, 1.35)
    breast = about(0.05, 0.055, 0.055) * u(0.4, 1.1)
    body.grow(chest, "", (0.01, 0, -0.03), breast, shift=(0.065 * girth, 0.07, -0.03))
    arm = body.grow(chest, "", about(0, 0.15, -0.01), about(0.05, 0.05, 0.055), _hinge(0, 0, 0.2), (0, 0.03, 0.06))
    shoulder, elbow = ((-1.1, 1.1), (-0.9, 0.6), (-1.2, 0.5)), ((-0.2, 0.2), (-0.8, 0), (-1.9, 0.1))
    arm = body.grow(arm, "shoulder", about(0, 0.25, -0.12), sleeve * about(0.052, 0.047, 0.037), shoulder)
    arm = body.grow(arm, "elbow", about(0.02, 0.23, -0.1), about(0.041, 0.037, 0.025), elbow)
    hand = about(0, 0.14, -0.06)
    palm = body.grow(arm, "wrist", hand, about(0.028, 0.045, 0.03), _hinge(-0.9, 0.9, 0.45), squash=(1, 0.8, 0.55))
    body.grow(palm, "", (0.06, 0.03, -0.03), about(0.018, 0.015, 0.013), shift=-0.75 * hand)
    body.mirror_from(side)


def quadruped(rng: Generator) -> Skeleton:
    """Anything from a lizard to a giraffe, and often a slim hunter. One in eight is a bird or a dinosaur."""
    u, body, hunter = rng.uniform, Skeleton(), rng.random() < 0.45
    girth = u(0.13, 0.2) if hunter else u(0.13, 0.26)
    rump, chest = _barrel(rng, body, girth, hunter)
    head, reach, rise = chest, u(0.04, 0.09) if hunter else u(0.05, 0.2), u(0.1, 1.1)
    thick = girth * np.linspace(u(0.55, 0.85), u(0.4, 0.6) if hunter else u(0.25, 0.5), 7)
    for k in range(3):
        step, radii = _heading(reach, rise + rng.normal(0, 0.2)), thick[2 * k : 2 * k + 3]
        head = body.grow(head, "neck", step, radii, 0.6 * np.array(_NECK), squash=(1, u(0.65, 0.9), 1))
    skull = u(0.09, 0.14) if hunter else u(0.07, 0.13)
    muzzle = _heading(u(0.1, 0.24), u(-0.6, 0)) if hunter else _heading(u(0.1, 0.34), u(-1.1, 0))
    radii = skull * np.array([1, u(0.65, 1), u(0.3, 0.6)])
    head = body.grow(head, "head", muzzle, radii, _NECK, squash=(1, u(0.75, 1), 1))
    if not hunter and rng.random() < 0.18:
        _chain(rng, body, head, "trunk", _heading(u(0.3, 0.7), -1), 0.5 * skull, 0)

    side, ear = len(body), u(0.02, 0.04) if hunter or rng.random() < 0.75 else u(0.05, 0.14)
    root = np.array([0, 0.5 * skull, 0.7 * skull]) - muzzle
    body.grow(head, "", rng.normal((0, 0.04, 0.07), 0.025), (ear, ear, 0.6 * ear), _SPINE, root, (0.55, 1, 1))
    forelegs = hunter or rng.random() > 0.22
    if not forelegs and rng.random() < 0.6:
        _wing(rng, body, chest, girth)
    _legs(rng, body, rump, chest if forelegs else None, girth, hunter)
    body.mirror_from(side)
    return body


def centaur(rng: Generator) -> Skeleton:
    """A biped's upper body on a quadruped's barrel."""
    body, girth = Skeleton(), rng.uniform(0.17, 0.24)
    rump, chest = _barrel(rng, body, girth, False)
    side = len(body)
    _legs(rng, body, rump, chest, girth, False)
    body.mirror_from(side)
    upper = len(body)
    waist = body.grow(chest, "neck", (0.05, 0, 0.25), (0.8 * girth, 0.15, 0.135), _SPINE)
    _upper_body(rng, body, waist, partial(_about, rng, 0.07), 1.0, (0.75, 1, 0.8))
    body[upper + 1 :] = [bone._replace(joint="") for bone in body[upper + 1 :]]
    return body


def organ(rng: Generator) -> Skeleton:
    """A lump with a few lobes and vessels, and no joints."""
    body = Skeleton()
    body.grow(-1, "hips", rng.normal(0, 0.2, 3), rng.uniform(0.15, 0.3, 3), squash=rng.uniform(0.6, 1, 3))
    for _ in range(rng.integers(3, 9)):
        radii = np.exp(rng.uniform(np.log(0.04), np.log(0.2))) * rng.uniform(0.7, 1.2, 3)
        step, shift = rng.normal(0, 0.16, 3), rng.normal(0, 0.05, 3)
        body.grow(int(rng.integers(min(3, len(body)))), "", step, radii, shift=shift, squash=rng.uniform(0.6, 1, 3))
    return body


def _barrel(rng: Generator, body: Skeleton, girth: float, hunter: bool) -> tuple[int, int]:
    """A quadruped's trunk and tail. Returns the rump and the chest."""
    u, bones = rng.uniform, [-1]
    narrow, length = (1, u(0.7, 1), 1), u(0.17, 0.24) if hunter else u(0.14, 0.23)
    profile = girth * np.interp(np.arange(9), [0, 3, 6, 8], u(0.8, 1.1, 4))
    for k, pitch in enumerate((u(-0.2, 0.05), u(-0.15, 0.05), u(-0.1, 0.1), u(0, 0.3))):
        step, radii, play = _heading(length, pitch), profile[2 * k : 2 * k + 3], 0.7 * np.array(_SPINE) * (k > 0)
        bones.append(body.grow(bones[-1], "spine" if k else "hips", step, radii, play, squash=narrow))
    if not hunter and rng.random() < 0.3:
        body.grow(bones[3], "", (u(-0.2, 0.1), 0, 0.01), girth * u(0.4, 0.7, 3), shift=(-0.05, 0, 0.8 * girth))
    if rng.random() < 0.92:
        tail = _heading(u(0.4, 0.95) if hunter else u(0.15, 0.8), u(2.7, 3.9 if hunter else 4.2))
        root = -length - 0.8 * girth, 0, 0.5 * girth
        _chain(rng, body, bones[1], "tail", tail, u(0.02, 0.045 if hunter else 0.06), root)
    return bones[1], bones[-1]


def _legs(rng: Generator, body: Skeleton, rump: int, chest: int | None, girth: float, hunter: bool) -> None:
    u = rng.uniform
    height, paw = (u(0.45, 0.75), u(0.05, 0.1)) if hunter else (u(0.4, 1.0), u(0.02, 0.1))
    shin = u(0.027, 0.05) if hunter else u(0.022, 0.04) if rng.random() < 0.6 else u(0.04, 0.09)
    for parent, joints in ((rump, ("hip", "knee", "ankle")), (chest, ("shoulder", "elbow", "wrist"))):
        if parent is None:
            continue
        hind, shares = parent == rump, [0.34, 0.4, 0.22] if hunter else [0.32, 0.34, 0.3]
        zigzag, lengths = u(0.3, 1) * (1 if hind else -0.4), height * np.array(shares) * u(0.85, 1.15, 3)
        top, knee = max(1.3 * shin, girth * u(0.45, 0.8) * (1 if hind else 0.7)), shin * u(1.4, 2.1)
        socket = (-body[rump].end[0] * hind, 0.55 * girth * body[rump].squash[1] + 0.01, -0.1 * girth)
        step = _heading(lengths[0], 0.5 * zigzag - 1.57) + np.array([0, 0.03, 0])
        radii = top, 0.6 * top + 0.4 * knee, knee
        leg = body.grow(parent, joints[0], step, radii, _hinge(-0.7, 0.6, 0.17), socket, (1, 0.7, 1))
        step, radii = _heading(lengths[1], -0.6 * zigzag - 1.57), (knee, 0.4 * knee + 0.6 * shin, 1.15 * shin)
        leg = body.grow(leg, joints[1], step, radii, _hinge(-0.3, 0.7) if hind else _hinge(-1, 0.2), squash=(1, 0.8, 1))
        radii, play = tuple(shin * np.array([1.15, 0.85, 1.1])), _hinge(-1, 0.3) if hind else _hinge(-0.1, 1.5)
        leg = body.grow(leg, joints[2], _heading(lengths[2], -1.55), radii, play)
        toes = paw, 0, -u(0.01, 0.04 if hunter else 0.09)
        body.grow(leg, "", toes, shin * np.array([1, 1.1, u(1, 1.5)]), _hinge(-0.4, 1))


def _wing(rng: Generator, body: Skeleton, chest: int, girth: float) -> None:
    span, chords = rng.uniform(0.18, 0.3), rng.uniform(0.12, 0.2) * np.linspace(1, rng.uniform(0.4, 0.8), 7)
    parent, flap = chest, ((-0.6, 0.6), (-0.2, 0.2), (-0.1, 0.5))
    for k in range(3):
        shift = 0 if k else (-0.12, 0.7 * girth, 0.4 * girth)
        parent = body.grow(parent, "wing", (-0.03 * k, span, 0), chords[2 * k : 2 * k + 3], flap, shift, (1, 0.6, 0.22))


def _chain(
    rng: Generator, body: Skeleton, parent: int, joint: str, span: np.ndarray, radius: float, shift: Any
) -> None:
    """A tail or a trunk."""
    radii = np.interp(np.arange(11), [0, 5, 10], radius * np.array([1, rng.uniform(0.6, 1.4), 0.5])).clip(0.017)
    for k in range(5):
        step = span / 5 + rng.normal(0, 0.015) * np.array([0, 0, 1])
        parent = body.grow(parent, joint, step, radii[2 * k : 2 * k + 3], 0.8 * np.array(_NECK), 0 if k else shift)
