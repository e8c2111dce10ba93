"""Robust ICP for many poses at once, with feature matches holding the directions that the surfaces leave free."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from malca.geometry.motions import add_equation, solve_steps, step_poses
from malca.geometry.planes import MainPlanes
from malca.geometry.surface import Surface
from malca.matching.correspondences import Correspondences
from malca.ops.jit import as_array, kernel
from malca.ops.vectors import inner, placed, read, rows_of, turned, write

_LEAST_SCALE, _ROUGH = 0.1, 0.2
_SQUARING = 4000.0  # square voxels: planes of a tenth of each scan hold a turn as 4 points do, 10 voxels from its axis
_SETTLED, _TYPICAL_ARM = 0.01, 20.0


def refine_poses(
    poses: Tensor,
    points: Tensor,
    normals: Tensor,
    target: Surface,
    correspondences: Correspondences,
    match_share: float,
    radii: Sequence[float],
    planes: tuple[MainPlanes, MainPlanes] | None = None,
) -> Tensor:
    """One Gauss-Newton step for each of the ``radii``, within which a source point finds its partner.

    The correspondences weigh ``match_share`` as much as the surface, and less where the surface fits closely: they are
    coarse, and should not blur an exact scan. The two scans' main ``planes`` hold a turn that a small overlap leaves
    loose.
    """
    current, own, own_normals = as_array(poses, torch.float64), as_array(points), as_array(normals)
    surfaces = own, own_normals, as_array(target.points), as_array(target.normals)
    for radius in radii:
        nearest = target.tree.query_array(placed(current, own), 1, radius)[1][..., 0]
        systems, touching, roughness = np.zeros((len(current), 8, 8)), np.empty(len(current)), np.empty(len(current))
        _fit_surfaces(current, *surfaces, nearest, float(radius), systems, touching, roughness)
        pull = match_share * touching * np.minimum(roughness / _ROUGH, 1) ** 2 + 1e-2
        systems += pull[:, None, None] * correspondences.systems(current) + 1e-3 * np.eye(8)
        if planes:  # scans that do not touch have nothing to turn about
            systems += _SQUARING * (touching > 1)[:, None, None] * planes[0].squaring(current, planes[1])
        steps = solve_steps(systems[:, :6, :6], systems[:, :6, 7])
        current = step_poses(steps, current)
        if radius == radii[-1] and max(abs(steps[:, :3]).max() * _TYPICAL_ARM, abs(steps[:, 3:]).max()) < _SETTLED:
            break
    return torch.from_numpy(current).to(poses)


@kernel
def _fit_surfaces(
    poses: np.ndarray, points: np.ndarray, normals: np.ndarray, others: np.ndarray, other_normals: np.ndarray,
    nearest: np.ndarray, radius: float, systems: np.ndarray, touching: np.ndarray, roughness: np.ndarray,
) -> None:  # fmt: skip
    """``touching`` is 1 more than the weight of the points with a partner, and ``roughness`` their mean distance.

    A residual is taken along the two ends' mean normal, so a curved surface sampled at different places has none.
    """
    contacts = np.empty((len(points), 8))
    for h in range(len(poses)):
        pose, system, count, total, distance = rows_of(poses[h]), systems[h], 0, 1.0, 0.0
        for i in range(len(points)):
            partner = nearest[h, i]
            if partner < 0:
                continue
            place, normal = turned(pose, read(points, i, 0)) + pose[3], turned(pose, read(normals, i, 0))
            other = read(other_normals, partner, 0)
            agreement = inner(normal, other)
            mean = (other + math.copysign(1.0, agreement) * normal) / 2
            residual, weight = inner(read(others, partner, 0) - place, mean), agreement * agreement
            write(contacts, count, 0, place)
            write(contacts, count, 3, mean)
            contacts[count, 6], contacts[count, 7] = residual, weight
            count, total, distance = count + 1, total + weight, distance + weight * min(abs(residual), radius / 4)
        touching[h], roughness[h] = total, distance / total
        scale = min(max(5 * distance / total, _LEAST_SCALE), radius / 2)
        for i in range(count):
            residual = contacts[i, 6]
            trust = 1 / (1 + residual * residual / (scale * scale))
            add_equation(system, read(contacts, i, 0), read(contacts, i, 3), residual, contacts[i, 7] * trust * trust)
