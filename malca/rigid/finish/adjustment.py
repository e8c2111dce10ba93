"""One robust least-squares adjustment of a pose to fixed equations, and the uncertainty that is left."""

from functools import cached_property

import torch
from torch import Tensor

from malca._tensors import gather
from malca.config import FinishConfig
from malca.geometry.motions import leverages, plane_jacobian, principal_motions, speeds, step_pose
from malca.geometry.patches import dot
from malca.ops.sums import sum_by_label
from malca.ops.voxels import voxel_pool
from malca.rigid.finish.contacts import Equations

_REWEIGHTINGS = 2
_MEDIAN_TO_SIGMA, _LEAST_FACTOR = 1.48, 0.05
_ROBUST_SLOPE = 0.85  # the mean slope of Tukey's influence over its mean weight
_MEDIAN_OF = 1000
_LOST = 0.5  # the outliers' share of a motion's stiffness
_REAL_SLOPE = 4.0  # times the normals' usual disagreement


class Adjustment:
    """The noise is estimated from the residuals. A step is a rotation vector, a shift and any log scale, in float64.

    ``beliefs`` are the normal equations ``(P, P)`` and ``(P,)`` of what is known besides the surfaces.

    Attributes:
        pose: ``(4, 4)``, after the step.
        residuals, noise, weights: ``(E,)``, after the step.
        hessian: ``(P, P)``, of the surfaces alone.
    """

    def __init__(
        self, equations: Equations, pose: Tensor, beliefs: tuple[Tensor, Tensor], config: FinishConfig, scaled: bool
    ) -> None:
        self.equations, self.config = equations, config
        self.jacobian, self._weak_slopes = _without_false_slopes(equations, scaled, config)
        self.blocks = voxel_pool(equations.places, config.block_size)[1].long()
        self._leverages, self._spreads = leverages(self.jacobian), equations.spreads.double()
        self.residuals = before = equations.residuals.double()
        prior, pull = beliefs
        for _ in range(_REWEIGHTINGS):
            self.noise = self._estimate_noise()
            self.weights = (1 - (self.residuals / (config.tukey * self.noise)).square()).clamp(min=0).square()
            self.weights *= self._stability() / self.noise.square()
            weighted = self.jacobian.T * self.weights
            self.hessian = weighted @ self.jacobian
            step = torch.linalg.solve_ex(self.hessian + prior, weighted @ before + pull).result.nan_to_num(0, 0, 0)
            self.residuals = before - self.jacobian @ step
        self.progress = float(step @ self.hessian @ step)  # in the pose's own variances
        self.pose = step_pose(step, pose)

    @cached_property
    def design_effect(self) -> float:
        """The pose's variance over what independent residuals would give. Errors that neighbours share raise it."""
        scores = self.jacobian * (self.weights * self.residuals)[:, None]
        sums, independent = self._by_block(scores), scores.T @ scores
        independent += (1e-9 * independent.diagonal() + 1e-12).diag()
        return max(1.0, float(torch.linalg.solve(independent, sums.T @ sums).trace()) / len(independent))

    @property
    def information(self) -> Tensor:
        """``(6, 6)``: the inverse covariance of a step, by the scatter of the residuals themselves."""
        scores = self.jacobian * (self.weights * self.residuals)[:, None]
        hessian = self.hessian + (1e-9 * self.hessian.diagonal() + 1e-9).diag()
        scatter = max(float(torch.linalg.solve(hessian, scores.T @ scores).trace()) / len(hessian), 1e-3)
        return self.hessian[:6, :6] * _ROBUST_SLOPE**2 / (scatter * self.design_effect)

    def _by_block(self, values: Tensor) -> Tensor:
        return sum_by_label(values, self.blocks, int(self.blocks.max()) + 1)

    def _estimate_noise(self) -> Tensor:
        """By a median in which each motion has the same say, so that a plane does not outvote what stands on it."""
        ratios, kinds = (self.residuals / self._spreads).abs(), self.equations.kinds
        if not kinds[-1]:
            factors = weighted_median(ratios, self._leverages)
        else:
            medians = [weighted_median(ratios[kinds == kind], self._leverages[kinds == kind]) for kind in range(4)]
            factors = gather(torch.stack(medians), kinds)
        noise = self._spreads * (_MEDIAN_TO_SIGMA * factors).clamp(min=_LEAST_FACTOR)
        for slopes in self._weak_slopes.T:  # the few rows that hold a weak motion are no outliers while most are off
            rows = slopes.nonzero()[:, 0]
            misfit = weighted_median((self.residuals[rows] / slopes[rows]).abs(), slopes[rows].square())
            noise = torch.maximum(noise, misfit * slopes.abs())
        return noise

    def _stability(self) -> Tensor:
        """``(E,)``: low in blocks that have moved as a whole, even by less than the noise of one point."""
        scores = (self.residuals / self.noise).clamp(-self.config.tukey, self.config.tukey)
        columns = (
            self.equations.directions * scores[:, None],
            torch.ones_like(scores)[:, None],
            self._leverages[:, None],
        )
        sums = self._by_block(torch.cat(columns, 1))
        offsets = dot(sums[:, :3], sums[:, :3]) / sums[:, 3]
        usual = weighted_median(offsets, sums[:, 4]).clamp(min=0.3)
        return gather(1 / (1 + (offsets / (self.config.moved_block**2 * usual)).square()), self.blocks)


def _without_false_slopes(equations: Equations, scaled: bool, config: FinishConfig) -> tuple[Tensor, Tensor]:
    """The Jacobian ``(E, P)`` in which noisy normals do not resist the weak motions, and its slopes ``(E, W)``.

    Otherwise a large plane would pass for stiff, and a small object on it would crawl to its place. A sample that
    favours the holding points makes a motion look stiffer, so one also counts as weak if those would be outliers.
    """
    jacobian = plane_jacobian(equations.places, equations.directions, scaled).double()
    stiffness, motions, forces = principal_motions(equations.places, jacobian)
    slopes, ratios = jacobian[:, :6] @ motions, (equations.residuals / equations.spreads).abs()
    outliers = ratios > config.tukey * (_MEDIAN_TO_SIGMA * ratios.median()).clamp(min=_LEAST_FACTOR)
    lost = outliers.double() @ slopes.square() > _LOST * stiffness * len(slopes)
    if not (weak := (stiffness < config.weak_slope**2) | (lost & (stiffness < config.loose_slope**2))).any():
        return jacobian, jacobian[:, :0]
    motions, slopes, speed = motions[:, weak], slopes[:, weak], speeds(equations.places, motions[:, weak]) + 1e-12
    doubts = (plane_jacobian(equations.places, equations.disagreements).double() @ motions).abs()
    real = slopes.abs() > _REAL_SLOPE * speed * (doubts / speed).quantile(0.75, 0) + 2 * doubts
    jacobian[:, :6] -= (slopes * ~real) @ forces[:, weak].T
    return jacobian, slopes * real


def weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    if not len(values):
        return values.new_ones(())
    stride = len(values) // _MEDIAN_OF + 1
    order = values.numpy()[::stride].argsort()
    totals = weights.numpy()[::stride][order].cumsum()
    return values[stride * int(order[min(totals.searchsorted(totals[-1] / 2), len(order) - 1)])]
