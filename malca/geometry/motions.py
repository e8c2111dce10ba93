"""Small rigid motions, as a rotation vector and a shift, and how surfaces resist them. All of it is on the CPU.

A system ``(8, 8)`` sums the weighted outer products of equations. An equation is how far a place moves along a
direction under a rotation vector, a shift and the log of a scale; then its residual.
"""

import math

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from malca.geometry.patches import dot
from malca.geometry.transforms import cross_matrix
from malca.ops.jit import as_array, kernel, subroutine
from malca.ops.lanes import LANES, load, store
from malca.ops.vectors import Vector, cross, in_lanes, inner, parts, read, vector, write


def plane_jacobian(places: Tensor, directions: Tensor, scaled: bool = False) -> Tensor:
    """``(N, 6)`` float64: how far ``places`` move along their ``directions``. A seventh column is for a scale."""
    jacobian = np.empty((len(places), 6 + scaled))
    _fill_jacobian(as_array(places), as_array(directions), jacobian)
    return torch.from_numpy(jacobian)


@kernel
def _fill_jacobian(places: np.ndarray, directions: np.ndarray, jacobian: np.ndarray) -> None:
    for i in range(len(places)):
        place, direction = read(places, i, 0), read(directions, i, 0)
        write(jacobian, i, 0, cross(place, direction))
        write(jacobian, i, 3, direction)
        if jacobian.shape[1] > 6:
            jacobian[i, 6] = inner(place, direction)


@subroutine
def add_equation(system: np.ndarray, place: Vector, direction: Vector, residual: float, weight: float) -> None:
    torque, stretch = cross(place, direction), inner(place, direction)
    weighted = weight * in_lanes(torque, direction, stretch, residual)
    for row, factor in enumerate((*parts(torque), *parts(direction), stretch)):
        store(system, row * LANES, load(system, row * LANES) + factor * weighted)


@kernel
def moments(jacobian: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``(P, P)``: the sum of the rows' weighted outer products. BLAS would wake threads, to spin beside torch's."""
    size = jacobian.shape[1]
    sums = np.zeros((size, size))
    for i in range(len(jacobian)):
        for row in range(size):
            factor = weights[i] * jacobian[i, row]
            for column in range(size):
                sums[row, column] += factor * jacobian[i, column]
    return sums


def damped(matrix: np.ndarray, share: float, least: float = 1e-9) -> np.ndarray:
    """With a diagonal that has grown by that ``share``, so that it can be inverted."""
    return matrix + np.diag(share * matrix.diagonal() + least)


def solve_steps(hessians: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """``(..., P)``; 0 where there is no solution."""
    steps = np.zeros(gradients.shape)
    for index in np.ndindex(gradients.shape[:-1]):  # NumPy's own solver raises if one of them is singular
        *_, step, failure = lapack.dgesv(hessians[index], gradients[index])
        if not failure and np.isfinite(step).all():
            steps[index] = step
    return steps


def step_poses(steps: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """The ``poses`` ``(H, 4, 4)`` after their ``steps`` ``(H, P)``, which have the columns of `plane_jacobian`."""
    moved = np.array(poses, float, order="C")
    _take_steps(np.ascontiguousarray(steps), moved)
    return moved


@kernel
def _take_steps(steps: np.ndarray, poses: np.ndarray) -> None:
    for h in range(len(steps)):
        half, pose = read(steps, h, 0) / 2, poses[h]
        scale = math.exp(min(max(steps[h, 6], -0.2), 0.2)) if steps.shape[1] > 6 else 1.0
        for k in range(4):
            column = vector(pose[0, k], pose[1, k], pose[2, k])
            swing = cross(half, column)
            column = column + 2 / (1 + inner(half, half)) * (swing + cross(half, swing))  # Cayley's rotation
            pose[0, k], pose[1, k], pose[2, k] = parts(scale * column + pose[3, k] * read(steps, h, 3))


def leverages(jacobian: Tensor) -> Tensor:
    """``(N,)``: each row's share in holding the pose. Each motion has 1 to give, however few rows hold it."""
    rows = jacobian.numpy()
    return torch.from_numpy(_quadratic(rows, np.linalg.inv(damped(moments(rows, np.ones(len(rows))), 1e-4))))


@kernel
def _quadratic(rows: np.ndarray, form: np.ndarray) -> np.ndarray:
    values = np.empty(len(rows))
    for i in range(len(rows)):
        value = 0.0
        for a in range(len(form)):
            for b in range(len(form)):
                value += rows[i, a] * form[a, b] * rows[i, b]
        values[i] = value
    return values


def principal_motions(places: Tensor, jacobian: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The surface's mean squared slope ``(6,)`` against each, rising; the motions; and the forces that cause them.

    Motions and forces are the columns of ``(6, 6)``, each the inverse of the other's transpose. A motion moves the
    places by 1, as a root mean square.
    """
    rows = jacobian.numpy()
    root = np.linalg.cholesky(damped(_inertia(as_array(places))[:6, :6], 1e-9))
    inverse, stiffness = np.linalg.inv(root), moments(rows, np.full(len(rows), 1 / len(rows)))[:6, :6]
    slopes, axes = np.linalg.eigh(inverse @ stiffness @ inverse.T)
    return torch.from_numpy(slopes), torch.from_numpy(inverse.T @ axes), torch.from_numpy(root @ axes)


@kernel
def _inertia(places: np.ndarray) -> np.ndarray:
    system, sample = np.zeros((LANES, LANES)), range(0, len(places), 8)
    for i in sample:
        add_pull(system, read(places, i, 0), vector(0, 0, 0), 1 / len(sample))
    return system


@subroutine
def add_pull(system: np.ndarray, place: Vector, offset: Vector, weight: float) -> None:
    """The three equations that draw ``place`` along its whole ``offset``."""
    for axis in (vector(1, 0, 0), vector(0, 1, 0), vector(0, 0, 1)):
        add_equation(system, place, axis, inner(offset, axis), weight)


def speeds(places: Tensor, motions: Tensor) -> Tensor:
    """``(N, M)``, of ``places`` ``(N, 3)`` under ``motions`` ``(6, M)``."""
    velocities = places.to(motions) @ cross_matrix(motions[:3].T).mT + motions[3:].T[:, None]
    return dot(velocities, velocities).sqrt().T


def screw(motion: Tensor, amounts: Tensor) -> Tensor:
    """The poses ``(K, 4, 4)`` that follow ``motion`` ``(6,)`` for each of the ``amounts`` ``(K,)``."""
    generator = motion.new_zeros(4, 4)
    generator[:3, :3], generator[:3, 3] = cross_matrix(motion[:3]), motion[3:]
    return torch.linalg.matrix_exp(amounts.to(motion)[:, None, None] * generator)
