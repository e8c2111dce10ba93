"""One robust least-squares adjustment of a pose to fixed equations, and the uncertainty that is left."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from malca.config import FinishConfig
from malca.geometry.motions import (
    damped,
    leverages,
    moments,
    plane_jacobian,
    principal_motions,
    solve_steps,
    speeds,
    step_poses,
)
from malca.ops.jit import as_array, kernel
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

    ``beliefs`` is the system ``(8, 8)`` of what is known besides the surfaces.

    Attributes:
        pose: ``(4, 4)``, after the step.
        jacobian: an array ``(E, P)``.
        residuals, noise, weights: arrays ``(E,)``, after the step.
    """

    def __init__(
        self, equations: Equations, pose: Tensor, beliefs: np.ndarray, config: FinishConfig, scaled: bool
    ) -> None:
        self.equations, self.config, size = equations, config, 6 + scaled
        jacobian, self._weak_slopes = _without_false_slopes(equations, scaled, config)
        self.jacobian, self._leverages = jacobian.numpy(), leverages(jacobian).numpy()
        self._blocks = voxel_pool(equations.places, config.block_size)[1].numpy()
        self._spreads, self.residuals = (
            each.numpy().astype(float) for each in (equations.spreads, equations.residuals)
        )
        rows = np.column_stack([self.jacobian, self.residuals])
        for _ in range(_REWEIGHTINGS):
            self.noise = self._estimate_noise()
            scores = (self.residuals / self.noise).clip(-config.tukey, config.tukey)
            self.weights = np.square((1 - np.square(scores / config.tukey)) / self.noise) * self._stability(scores)
            system = moments(rows, self.weights)
            self._hessian = system[:size, :size]
            step = solve_steps(self._hessian + beliefs[:size, :size], system[:size, size] + beliefs[:size, 7])
            self.residuals = rows[:, size] - np.einsum("ep,p", self.jacobian, step)
        self.progress = float(step @ self._hessian @ step)  # in the pose's own variances
        self.pose = torch.from_numpy(step_poses(step[None], pose.numpy()[None])[0])

    @cached_property
    def design_effect(self) -> float:
        """The pose's variance over what independent residuals would give. Errors that neighbours share raise it."""
        sums = _by_block(self.jacobian, self.weights * self.residuals, self._blocks)
        shared = np.linalg.solve(damped(self._scatter, 1e-9, 1e-12), moments(sums, np.ones(len(sums))))
        return max(1.0, float(shared.trace()) / len(shared))

    @property
    def information(self) -> Tensor:
        """``(6, 6)``: the inverse covariance of a step, by the scatter of the residuals themselves."""
        scatter = max(np.linalg.solve(damped(self._hessian, 1e-9), self._scatter).trace() / len(self._hessian), 1e-3)
        return torch.from_numpy(self._hessian[:6, :6] * _ROBUST_SLOPE**2 / (scatter * self.design_effect))

    @cached_property
    def _scatter(self) -> np.ndarray:
        return moments(self.jacobian, np.square(self.weights * self.residuals))

    def _estimate_noise(self) -> np.ndarray:
        """By a median in which each motion has the same say, so that a plane does not outvote what stands on it."""
        ratios, kinds = abs(self.residuals / self._spreads), self.equations.kinds.numpy()
        if not kinds[-1]:
            factors = np.array(weighted_median(ratios, self._leverages))
        else:
            medians = [weighted_median(ratios[kinds == kind], self._leverages[kinds == kind]) for kind in range(4)]
            factors = np.take(medians, kinds)
        noise = self._spreads * np.maximum(_MEDIAN_TO_SIGMA * factors, _LEAST_FACTOR)
        for slopes in self._weak_slopes.T:  # the few rows that hold a weak motion are no outliers while most are off
            rows = slopes.nonzero()[0]
            misfit = weighted_median(abs(self.residuals[rows] / slopes[rows]), np.square(slopes[rows]))
            noise = np.maximum(noise, misfit * abs(slopes))
        return noise

    def _stability(self, scores: np.ndarray) -> np.ndarray:
        """``(E,)``: low in blocks that have moved as a whole, even by less than the noise of one point."""
        sums = _by_block(as_array(self.equations.directions, torch.float64), scores, self._blocks)
        offsets = np.square(sums).sum(1) / np.bincount(self._blocks)
        usual = max(weighted_median(offsets, np.bincount(self._blocks, self._leverages)), 0.3)
        return (1 / (1 + np.square(offsets / (self.config.moved_block**2 * usual)))).take(self._blocks)


@kernel
def _by_block(rows: np.ndarray, factors: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    sums = np.zeros((blocks.max() + 1, rows.shape[1]))
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[blocks[i], column] += factors[i] * rows[i, column]
    return sums


def _without_false_slopes(equations: Equations, scaled: bool, config: FinishConfig) -> tuple[Tensor, np.ndarray]:
    """The Jacobian ``(E, P)`` in which noisy normals do not resist the weak motions, and its slopes ``(E, W)``.

    Otherwise a large plane would pass for stiff, and a small object on it would crawl to its place. A sample that
    favours the holding points makes a motion look stiffer, so one also counts as weak if those would be outliers.
    """
    jacobian = plane_jacobian(equations.places, equations.directions, scaled)
    stiffness, motions, forces = (each.numpy() for each in principal_motions(equations.places, jacobian))
    rows, ratios = jacobian.numpy(), abs(equations.residuals.numpy() / equations.spreads.numpy())
    outliers = ratios > config.tukey * max(_MEDIAN_TO_SIGMA * float(torch.from_numpy(ratios).median()), _LEAST_FACTOR)
    lost = (motions.T @ moments(rows, 1.0 * outliers)[:6, :6] @ motions).diagonal() > _LOST * stiffness * len(rows)
    if not (weak := (stiffness < config.weak_slope**2) | (lost & (stiffness < config.loose_slope**2))).any():
        return jacobian, rows[:, :0]
    loose = torch.from_numpy(motions[:, weak])
    slopes, speed = jacobian[:, :6] @ loose, speeds(equations.places, loose) + 1e-12
    doubts = (plane_jacobian(equations.places, equations.disagreements) @ loose).abs()
    real = slopes.abs() > _REAL_SLOPE * speed * (doubts / speed).quantile(0.75, 0) + 2 * doubts
    jacobian[:, :6] -= (slopes * ~real) @ torch.from_numpy(forces[:, weak].T)
    return jacobian, (slopes * real).numpy()


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    if not len(values):
        return 1.0
    stride = len(values) // _MEDIAN_OF + 1
    order = values[::stride].argsort()
    totals = weights[::stride][order].cumsum()
    return float(values[stride * order[min(totals.searchsorted(totals[-1] / 2), len(order) - 1)]])
