"""Small rigid motions, as a rotation vector and a shift, and how surfaces resist them."""

import torch
from torch import Tensor

from malca.geometry.patches import dot
from malca.geometry.transforms import cross_matrix, motion_jacobian, rotation_from_vector, to_matrix


def plane_jacobian(places: Tensor, directions: Tensor, scaled: bool = False) -> Tensor:
    """``(..., 6)``: how far ``places`` move along their ``directions``. A seventh column is for the log of a scale."""
    columns = [torch.linalg.cross(places, directions), directions]
    return torch.cat([*columns, dot(places, directions)[..., None]] if scaled else columns, -1)


def step_pose(steps: Tensor, pose: Tensor) -> Tensor:
    """``(..., 4, 4)``: ``pose`` after each of the ``steps``, which have the columns of `plane_jacobian`."""
    linear = rotation_from_vector(steps[..., :3])
    if steps.shape[-1] > 6:
        linear = linear * steps[..., 6, None, None].clamp(-0.2, 0.2).exp()
    return to_matrix(linear, steps[..., 3:6]) @ pose


def leverages(jacobian: Tensor) -> Tensor:
    """``(N,)``: each row's share in holding the pose. Each motion has 1 to give, however few rows hold it."""
    jacobian = jacobian.double()
    moments = jacobian.T @ jacobian
    moments += (1e-4 * moments.diagonal() + 1e-9).diag()
    return ((jacobian @ torch.linalg.inv(moments)) * jacobian) @ jacobian.new_ones(len(moments))


def principal_motions(places: Tensor, jacobian: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The surface's mean squared slope ``(6,)`` against each, rising; the motions; and the forces that cause them.

    Motions and forces are the columns of ``(6, 6)``, each the inverse of the other's transpose. A motion moves the
    places by 1, as a root mean square.
    """
    rows = motion_jacobian(places[::8].double(), jacobian.new_ones(len(places[::8]))).flatten(0, 1)
    inertia = rows.T @ rows * (3 / len(rows))
    root = torch.linalg.cholesky(inertia + (1e-9 * inertia.diagonal() + 1e-9).diag())
    inverse = torch.linalg.inv(root)
    slopes, axes = torch.linalg.eigh(inverse @ (jacobian[:, :6].T @ jacobian[:, :6] / len(jacobian)) @ inverse.T)
    return slopes, inverse.T @ axes, root @ axes


def speeds(places: Tensor, motions: Tensor) -> Tensor:
    """``(N, M)``, of ``places`` ``(N, 3)`` under ``motions`` ``(6, M)``."""
    velocities = places.to(motions) @ cross_matrix(motions[:3].T).mT + motions[3:].T[:, None]
    return dot(velocities, velocities).sqrt().T


def screw(motion: Tensor, amounts: Tensor) -> Tensor:
    """The poses ``(K, 4, 4)`` that follow ``motion`` ``(6,)`` for each of the ``amounts`` ``(K,)``."""
    generator = motion.new_zeros(4, 4)
    generator[:3, :3], generator[:3, 3] = cross_matrix(motion[:3]), motion[3:]
    return torch.linalg.matrix_exp(amounts.to(motion)[:, None, None] * generator)
