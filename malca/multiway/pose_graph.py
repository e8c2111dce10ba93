"""The poses that best satisfy many measurements between pairs, by sparse, robust Gauss-Newton steps."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

_STEPS, _SETTLED = 12, 1e-3
_OUTLIER = 4.0  # times the median error, at which an edge has a quarter of its weight


class Edges(NamedTuple):
    sources: np.ndarray  # (E,)
    targets: np.ndarray  # (E,)
    poses: np.ndarray  # (E, 4, 4), from the source's frame to the target's
    information: np.ndarray  # (E, 6, 6), of a rotation vector and a shift that follow the pose, in the target's frame
    tolerances: np.ndarray  # (E,): a root of chi squared that is no cause for suspicion, however exact the other edges


def optimize_poses(poses: np.ndarray, edges: Edges, *, robust: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Better ``poses`` ``(S, 4, 4)``, and the share ``(E,)`` of its weight that each edge kept.

    The first pose of each connected part stays where it is.
    """
    weights = np.ones(len(edges.poses))
    if not len(weights):
        return poses, weights
    links = sparse.coo_array((weights, (edges.sources, edges.targets)), shape=(len(poses),) * 2)
    free = np.ones((len(poses), 6), bool)
    free[np.unique(connected_components(links, directed=False)[1], return_index=True)[1]] = False
    for step in range(_STEPS):
        errors, jacobians = _linearize(poses, edges)
        # The first step spreads a loop's misclosure, which would otherwise pass for one wrong edge.
        if robust and step:
            sizes = _sizes(errors, edges)
            weights = (1 + (sizes / max(_OUTLIER * np.median(sizes), 1.0)) ** 2) ** -2.0
        motions = _solve(errors, jacobians, edges.information * weights[:, None, None], edges, free)
        poses = poses @ _motion(motions)
        changes = jacobians @ np.c_[motions[edges.sources], motions[edges.targets]][..., None]
        if step and _sizes(changes[..., 0], edges).max() < _SETTLED:
            break
    return poses, weights


def adjoint(poses: np.ndarray) -> np.ndarray:
    """``(..., 6, 6)``: turns a small motion that precedes a pose into the one that follows it to the same effect."""
    rotations, result = poses[..., :3, :3], np.zeros((*poses.shape[:-2], 6, 6))
    result[..., :3, :3] = result[..., 3:, 3:] = rotations
    result[..., 3:, :3] = np.cross(poses[..., :3, 3:], rotations, axis=-2)
    return result


def _linearize(poses: np.ndarray, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """Errors ``(E, 6)``, and their derivatives ``(E, 6, 12)`` by motions of both ends, each in its own frame."""
    relative = np.linalg.solve(poses[edges.targets], poses[edges.sources])
    gaps = relative @ np.linalg.inv(edges.poses)
    errors = np.c_[Rotation.from_matrix(gaps[:, :3, :3]).as_rotvec(), gaps[:, :3, 3]]
    return errors, np.concatenate([adjoint(relative), np.broadcast_to(-np.eye(6), (len(gaps), 6, 6))], 2)


def _sizes(errors: np.ndarray, edges: Edges) -> np.ndarray:
    return np.sqrt(np.einsum("ei,eij,ej->e", errors, edges.information, errors).clip(0)) / edges.tolerances


def _solve(
    errors: np.ndarray, jacobians: np.ndarray, information: np.ndarray, edges: Edges, free: np.ndarray
) -> np.ndarray:
    weighted = jacobians.swapaxes(1, 2) @ information
    unknowns = (6 * np.c_[edges.sources, edges.targets][..., None] + np.arange(6)).reshape(-1, 12)
    places = np.repeat(unknowns, 12, 1).ravel(), np.tile(unknowns, 12).ravel()
    rows = np.flatnonzero(free)
    hessian = sparse.csr_array(((weighted @ jacobians).ravel(), places), shape=(free.size,) * 2)[rows][:, rows]
    gradient = np.bincount(unknowns.ravel(), (weighted @ errors[..., None]).ravel(), free.size)[rows]
    # Scaled, so that the unit of length does not matter; damped, so that a motion that nothing holds stays put.
    sizes = hessian.diagonal().reshape(-1, 3).mean(1).repeat(3)
    scale = sparse.diags_array(np.where(sizes > 0, sizes, 1) ** -0.5)
    system = scale @ hessian @ scale + 1e-12 * sparse.eye_array(len(rows))
    motions = np.zeros(free.size)
    motions[rows] = -scale @ spsolve(system.tocsc(), scale @ gradient, permc_spec="MMD_AT_PLUS_A")
    return motions.reshape(-1, 6)


def _motion(vectors: np.ndarray) -> np.ndarray:
    matrices = np.tile(np.eye(4), (len(vectors), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = Rotation.from_rotvec(vectors[:, :3]).as_matrix(), vectors[:, 3:]
    return matrices
