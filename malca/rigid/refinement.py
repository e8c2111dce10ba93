"""Robust ICP for many poses at once, with feature matches holding the directions that the surfaces leave free."""

from collections.abc import Sequence

import torch
from torch import Tensor

from malca._tensors import gather
from malca.geometry.motions import plane_jacobian, step_pose
from malca.geometry.patches import dot
from malca.geometry.planes import MainPlanes
from malca.geometry.surface import Surface
from malca.geometry.transforms import rotate, transform
from malca.matching.correspondences import Correspondences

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
) -> tuple[Tensor, Tensor]:
    """One Gauss-Newton step for each of the ``radii``, within which a source point finds its partner.

    The correspondences weigh ``match_share`` as much as the surface, and less where the surface fits closely: they are
    coarse, and should not blur an exact scan. The two scans' main ``planes`` hold a turn that a small overlap leaves
    loose.
    Returns the poses, and the mean distance ``(H,)`` that remains between the surfaces.
    """
    for radius in radii:
        moved = transform(poses, points)
        nearest = target.tree.query(moved, 1, radius)[1][..., 0]
        partners = nearest.clamp(min=0)
        rows, residuals, agreement = _surface_terms(moved, rotate(poses, normals), target, partners)
        weights = (nearest >= 0) * agreement.square()
        total = weights.sum(1, keepdim=True) + 1
        roughness = (weights * residuals.abs().clamp(max=radius / 4)).sum(1, keepdim=True) / total
        weights = weights / (1 + (residuals / (5 * roughness).clamp(_LEAST_SCALE, radius / 2)).square()).square()
        weighted = (rows * weights[..., None]).mT
        pull = (match_share * total * (roughness / _ROUGH).square().clamp(max=1) + 1e-2)[..., None]
        hessian, gradient = correspondences.normal_equations(poses)
        hessian = pull * hessian + weighted @ rows + 1e-3 * torch.eye(6).to(poses)
        gradient = pull * gradient[..., None] + weighted @ residuals[..., None]
        if planes:
            stiffness, torque = planes[0].squaring(poses[:, :3, :3], planes[1])
            weight = _SQUARING * (total > 1)  # scans that do not touch have nothing to turn about
            hessian[:, :3, :3] += weight[..., None] * stiffness
            gradient[:, :3, 0] += weight * torque
        step = torch.linalg.solve_ex(hessian.double(), gradient.double()).result[..., 0]
        poses = step_pose(step := step.nan_to_num(0, 0, 0).float(), poses)
        if radius == radii[-1] and max(step[:, :3].abs().max() * _TYPICAL_ARM, step[:, 3:].abs().max()) < _SETTLED:
            break
    return poses, roughness[:, 0]


def _surface_terms(points: Tensor, normals: Tensor, target: Surface, partners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Jacobian rows ``(H, N, 6)``, residuals and the normals' agreement ``(H, N)``.

    The residual is taken along the two ends' mean normal, so a curved surface sampled at different places has none.
    """
    other = gather(target.normals, partners)
    agreement = dot(normals, other)
    direction = torch.addcmul(other, normals, agreement.sign()[..., None]) / 2
    residuals = dot(gather(target.points, partners) - points, direction)
    return plane_jacobian(points, direction), residuals, agreement
