"""Finding the pose on what has not changed, when a whole side of the scene has."""

import torch
from torch import Tensor

from malca.geometry.motions import step_poses
from malca.geometry.transforms import sphere_points
from malca.rigid.finish.adjustment import Adjustment

_SIDES, _KEPT, _REWEIGHTINGS = 12, 0.65, 3
_CLEARLY_BETTER = 0.75  # of the median residual


def pose_on_stable_part(adjustment: Adjustment) -> Tensor | None:
    """A pose under which most of the overlap fits clearly better, if there is one.

    A tilt spreads a risen side's offset over all the residuals, where no robust weight can tell it. So each side of
    the scene is left out in turn.
    """
    spreads = adjustment.equations.spreads.double()
    jacobian = torch.from_numpy(adjustment.jacobian) / spreads[:, None]
    residuals = torch.from_numpy(adjustment.residuals) / spreads
    depths = sphere_points(_SIDES).float() @ adjustment.equations.places.T  # (sides, E)
    weights = (depths <= depths[:, ::5].quantile(_KEPT, 1, keepdim=True)).double()
    damping = (1e-6 * jacobian.square().sum(0) + 1e-9).diag()
    for _ in range(_REWEIGHTINGS):
        weighted = jacobian.T * weights[:, None]
        steps = torch.linalg.solve_ex(weighted @ jacobian + damping, weighted @ residuals).result.nan_to_num(0, 0, 0)
        errors = (residuals - steps @ jacobian.T).abs()
        medians = errors[:, ::3].median(1, keepdim=True).values.clamp(min=1e-9)
        weights = (1 - (errors / (3.5 * medians)).square()).clamp(min=0).square()
    if medians.min() >= _CLEARLY_BETTER * residuals[::3].abs().median():
        return None
    return torch.from_numpy(step_poses(steps[medians.argmin(0)].numpy(), adjustment.pose.numpy()[None])[0])
