"""Deforming shapes, as mesh sequences: skinned bodies, bent sheets and squeezed organs."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from malca.ops.voxels import voxel_pool
from malca.simulation.isosurface import extract_surface
from malca.simulation.postures import BIPED, QUADRUPED, random_play, random_posture
from malca.simulation.shapes import grid_faces, waves
from malca.simulation.skeletons import PARTS, Bone, Skeleton, biped, centaur, organ, quadruped

_GRID, _REACH = 0.018, 0.06
KINDS = {"biped": 0.38, "quadruped": 0.54, "sheet": 0.04, "organ": 0.04, "centaur": 0.0}  # shares in training
PART_LABELS = 2 * len(PARTS)


class MeshSequence(NamedTuple):
    """Vertex i is the same surface point in every frame, and z is up."""

    vertices: np.ndarray  # (F, V, 3)
    faces: np.ndarray  # (T, 3)


def make_body(
    rng: Generator, frames: int, kind: str | None = None, postures: float = 0.0, variety: float = 0.0
) -> tuple[MeshSequence, np.ndarray | None]:
    """A new shape of one of the `KINDS` in ``frames`` poses, and each vertex's part and side if it has limbs.

    Args:
        postures: the share of the frames in which the whole body sits, lies, curls up or the like.
        variety: how much the lengths and girths of the parts vary, as a share; each frame is then another subject.
    """
    kind = kind or str(rng.choice(list(KINDS), p=list(KINDS.values())))
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, got {kind!r}")
    if kind == "sheet":
        return _sheet(rng, frames), None
    if kind == "organ":
        return _organ(rng, frames), None
    skeleton = {"biped": biped, "quadruped": quadruped, "centaur": centaur}[kind](rng)
    vertices, faces = _skin(rng, skeleton)
    weights = softmax(np.stack([_distance(bone, vertices) for bone in skeleton], 1) / -rng.uniform(0.008, 0.02), 1)
    usual, vigour, ripple = random_play(rng, skeleton), min(1, rng.uniform(0.3, 1.3)), rng.uniform(-0.003, 0.004)
    poses = []
    for _ in range(frames):
        angles = usual + vigour * (random_play(rng, skeleton) - usual)
        if rng.random() < postures:
            angles = 0.35 * angles + random_posture(rng, skeleton, BIPED if kind == "biped" else QUADRUPED)
        motions = _bone_motions(skeleton, angles, _random_build(rng, skeleton, variety))
        blended = (weights @ motions.reshape(-1, 12)).reshape(-1, 3, 4)
        posed = np.einsum("vij,vj->vi", blended[..., :3], vertices) + blended[..., 3]
        # Cloth and muscle move on their own.
        poses.append(posed + _wobble(rng, vertices, max(0, ripple), 0.2) + _wobble(rng, vertices, 0.004, 0.8))
    parts = np.array([PARTS.index(bone.part) for bone in skeleton])[weights.argmax(1)]
    return MeshSequence(np.array(poses), faces), 2 * parts + (vertices[:, 1] > 0)


def _wobble(rng: Generator, points: np.ndarray, size: float, wavelength: float) -> np.ndarray:
    return size * np.stack([waves(rng, points, wavelength) for _ in range(3)], -1)


def _distance(bone: Bone, points: np.ndarray) -> np.ndarray:
    """Roughly the signed distance to the bone's flesh."""
    offsets, axis = (points - bone.start) / bone.squash, (bone.end - bone.start) / bone.squash
    along = (offsets @ axis / (axis @ axis)).clip(0, 1)
    offsets -= along[..., None] * axis
    radius = np.polyval(np.array([[2, -4, 2], [-3, 4, -1], [1, 0, 0]]) @ bone.radii, along)
    return (np.sqrt(np.einsum("...d,...d", offsets, offsets)) - radius) * bone.squash.mean()


def _skin(rng: Generator, skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
    """One surface around all the bones, smooth or faceted."""
    margins = np.array([1.1 * bone.radii.max() * bone.squash + _REACH for bone in skeleton])
    ends = np.array([(bone.start, bone.end) for bone in skeleton])
    lows, highs = np.floor((ends.min(1) - margins) / _GRID), np.ceil((ends.max(1) + margins) / _GRID)
    corner, blend = lows.min(0) - 1, rng.uniform(0.003, 0.009)
    density = np.full((highs.max(0) - corner + 2).astype(int), 1e-12)
    for bone, low, high in zip(skeleton, (lows - corner).astype(int), (highs - corner).astype(int), strict=True):
        block = tuple(map(slice, low, high))
        flesh = np.exp(_distance(bone, (np.moveaxis(np.mgrid[block], 0, -1) + corner) * _GRID) / -blend)
        # A sum would leave a ring at each joint of a chain, which no real body offers a matcher.
        density[block] = (np.maximum if bone.joint in ("spine", "tail", "trunk") else np.add)(density[block], flesh)
    vertices, faces = extract_surface(-np.log(density))
    vertices = (vertices + corner) * _GRID
    for wavelength, most in ((0.1, 0.003), (0.25, 0.007), (0.8, 0.012)):
        vertices += _wobble(rng, vertices, max(0, rng.uniform(-0.3, 1)) * most, wavelength)
    if rng.random() < 0.15:
        vertices, labels = (x.numpy() for x in voxel_pool(torch.from_numpy(vertices), rng.uniform(0.03, 0.055)))
        faces = labels[faces]
        faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    return vertices, faces


def _random_build(rng: Generator, skeleton: Skeleton, variety: float) -> np.ndarray:
    """Each bone's change ``(B, 3, 3)`` of length and girth, alike within a part and on both sides."""
    factors = rng.lognormal(0, variety, (len(PARTS), 2)) * rng.lognormal(0, [0.5 * variety, variety])
    length, girth = factors[[PARTS.index(bone.part) for bone in skeleton]].T[..., None, None]
    axes = np.array([(bone.end - bone.start) / np.linalg.norm(bone.end - bone.start) for bone in skeleton])
    return girth * np.eye(3) + (length - girth) * axes[:, :, None] * axes[:, None]


def _bone_motions(skeleton: Skeleton, angles: np.ndarray, build: np.ndarray) -> np.ndarray:
    """Affine maps ``(B, 3, 4)``. A bone inherits its parent's turn, but not its change of build."""
    turns, motions = Rotation.from_euler("xyz", angles).as_matrix(), np.empty((len(skeleton), 3, 4))
    for k, bone in enumerate(skeleton):
        joint = bone.start
        if bone.parent >= 0:
            turns[k], joint = turns[bone.parent] @ turns[k], motions[bone.parent] @ np.append(joint, 1)
        linear = turns[k] @ build[k]
        motions[k, :, :3], motions[k, :, 3] = linear, joint - linear @ bone.start
    return motions


def _organ(rng: Generator, frames: int) -> MeshSequence:
    """Squeezed along a direction at constant volume, and kneaded."""
    rest, faces = _skin(rng, organ(rng))
    poses = []
    for _ in range(frames):
        turn, squeeze = Rotation.random(rng=rng).as_matrix(), rng.uniform(0.8, 1)
        squeezed = (rest @ turn * squeeze ** np.array([1, -0.5, -0.5])) @ turn.T
        poses.append(squeezed + _wobble(rng, rest, rng.uniform(0.01, 0.05), 1.6) + _wobble(rng, rest, 0.006, 0.5))
    return MeshSequence(np.array(poses), faces)


def _sheet(rng: Generator, frames: int, cells: int = 64) -> MeshSequence:
    u = rng.uniform
    flat = np.stack(np.meshgrid(*(np.linspace(-1, 1, cells) * u(0.4, 0.8) for _ in range(2))), -1).reshape(-1, 2)
    relief = u(0, 0.006) * waves(rng, flat, u(0.1, 0.25), 12) + u(0, 0.03) * waves(rng, flat, u(0.3, 0.8), 8)
    rest = np.column_stack([flat, relief])
    rest += _wobble(rng, rest, u(0, 0.05), 1.2)
    poses = []
    for _ in range(frames):
        posed = rest
        for _ in range(2):
            turn, radius = Rotation.from_euler("z", u(0, np.pi)).as_matrix(), rng.choice([-1, 1]) / u(0.05, 1.1)
            x, y, z = (posed @ turn).T
            bent = np.sin(x / radius) * (radius - z), y, radius - np.cos(x / radius) * (radius - z)
            posed = np.column_stack(bent) @ turn.T
        poses.append(posed[:, ::-1] + _wobble(rng, rest, 0.015, 1.2))
    return MeshSequence(np.array(poses), grid_faces(cells, cells))
