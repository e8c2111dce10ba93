"""Deforming shapes, as mesh sequences: skinned bipeds and quadrupeds, and bent sheets."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from malca.ops.voxels import voxel_pool
from malca.simulation.isosurface import extract_surface
from malca.simulation.shapes import grid_faces, waves
from malca.simulation.skeletons import Bone, Skeleton, biped, quadruped

_GRID, _REACH = 0.018, 0.06
KINDS = {"biped": 0.46, "quadruped": 0.46, "sheet": 0.08}


class MeshSequence(NamedTuple):
    """Vertex i is the same surface point in every frame, and z is up."""

    vertices: np.ndarray  # (F, V, 3)
    faces: np.ndarray  # (T, 3)


def make_body(rng: Generator, frames: int, kind: str | None = None) -> MeshSequence:
    """A new shape of one of the `KINDS`, in ``frames`` poses."""
    kind = kind or str(rng.choice(list(KINDS), p=list(KINDS.values())))
    if kind == "sheet":
        return _sheet(rng, frames)
    skeleton = {"biped": biped, "quadruped": quadruped}[kind](rng)
    vertices, faces = _skin(rng, skeleton)
    weights = softmax(np.stack([_distance(bone, vertices) for bone in skeleton], 1) / -rng.uniform(0.008, 0.02), 1)
    usual, vigour, ripple = _random_angles(rng, skeleton), min(1, rng.uniform(0.3, 1.3)), rng.uniform(-0.003, 0.004)
    poses = []
    for _ in range(frames):
        motions = _bone_motions(skeleton, usual + vigour * (_random_angles(rng, skeleton) - usual))
        blended = (weights @ motions[:, :3].reshape(-1, 12)).reshape(-1, 3, 4)
        posed = np.einsum("vij,vj->vi", blended[..., :3], vertices) + blended[..., 3]
        # Cloth and muscle move on their own.
        poses.append(posed + _wobble(rng, vertices, max(0, ripple), 0.2) + _wobble(rng, vertices, 0.004, 0.8))
    return MeshSequence(np.array(poses), faces)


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
        density[block] += np.exp(_distance(bone, (np.moveaxis(np.mgrid[block], 0, -1) + corner) * _GRID) / -blend)
    vertices, faces = extract_surface(-np.log(density))
    vertices = (vertices + corner) * _GRID
    for wavelength, most in ((0.1, 0.003), (0.25, 0.007), (0.8, 0.012)):
        vertices += _wobble(rng, vertices, max(0, rng.uniform(-0.3, 1)) * most, wavelength)
    if rng.random() < 0.15:
        vertices, labels = (x.numpy() for x in voxel_pool(torch.from_numpy(vertices), rng.uniform(0.03, 0.055)))
        faces = labels[faces]
        faces = faces[(faces != np.roll(faces, 1, 1)).all(1)]
    return vertices, faces


def _random_angles(rng: Generator, skeleton: Skeleton) -> np.ndarray:
    low, high = np.array([bone.limits for bone in skeleton]).transpose(2, 0, 1)
    return (low + (high - low) * rng.beta(0.7, 0.7, low.shape)) * rng.uniform(0.4, 1.1, (len(low), 1))


def _bone_motions(skeleton: Skeleton, angles: np.ndarray) -> np.ndarray:
    motions = np.tile(np.eye(4), (len(skeleton), 1, 1))
    for k, (bone, turn) in enumerate(zip(skeleton, Rotation.from_euler("xyz", angles).as_matrix(), strict=True)):
        motions[k, :3, :3], motions[k, :3, 3] = turn, bone.start - turn @ bone.start
        if bone.parent >= 0:
            motions[k] = motions[bone.parent] @ motions[k]
    return motions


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
