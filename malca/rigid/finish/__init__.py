"""The finish: the pose on the real points of the overlap, with as many of them as still move it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.config import FinishConfig
from malca.geometry.planes import MainPlanes
from malca.matching.correspondences import Correspondences
from malca.ops.jit import as_array
from malca.rigid.finish.adjustment import Adjustment
from malca.rigid.finish.change import pose_on_stable_part
from malca.rigid.finish.contacts import Contacts, Samples, Scans
from malca.rigid.finish.sampling import sample_overlap
from malca.scans.sensors import Sensors, are_cameras

_LEAST_EQUATIONS = 12
_SETTLED = 6.0  # a step's size in the pose's own variances; about what another sample would change
_SOME_GAIN, _CLEAR_GAIN = 1.4, 3.0  # the noise on all over that on the stable part; a part of a bent scan gains some
_SUSPECT_CHANGE = 2.5  # the design effect from which a part of the scene may have moved


class Fit(NamedTuple):
    pose: Tensor  # (4, 4) float64, between the working frames
    adjustment: Adjustment | None  # the last one; None without overlap
    samples: Samples
    matches: Correspondences | None  # that took part
    changed: bool = False  # whether a side of the scene was left out


@dataclass(frozen=True)
class Finish:
    """``matches`` hold the directions that the surfaces leave free. ``scaled`` also fits one uniform scale."""

    scans: Scans
    config: FinishConfig
    matches: Correspondences | None = None
    scaled: bool = False
    find_sensors: Callable[[], Sensors | None] = lambda: None  # called only at need, since it may search
    planes: tuple[MainPlanes, MainPlanes] | None = None
    plane_weight: float = 0.0  # none unless the scans prove bent: exact ones know better than a belief in square walls

    def __call__(self, pose: Tensor) -> Fit:
        return self.complete(self.settle(pose))

    def settle(self, pose: Tensor) -> Fit:
        """On a small sample: enough to tell the pose from its rivals."""
        samples = sample_overlap(self.scans, pose.double(), self.config.first_sample, self.config.reach)
        fit = self.converge(samples, pose.double(), self.config.steps)
        if fit.adjustment is None or fit.adjustment.design_effect < _SUSPECT_CHANGE:
            return fit
        if (start := pose_on_stable_part(fit.adjustment)) is not None:
            stable = self.converge(samples, start, self.config.steps)
            if stable.adjustment:
                gain = np.median(fit.adjustment.noise) / np.median(stable.adjustment.noise)
                if gain > _CLEAR_GAIN or (gain > _SOME_GAIN and stable.adjustment.design_effect < _SUSPECT_CHANGE):
                    return stable._replace(changed=True)
        return fit

    def complete(self, fit: Fit) -> Fit:
        """With more points, unless the errors that neighbours share already outweigh those of the sample."""
        config, finish = self.config, replace(self, matches=fit.matches)
        if fit.adjustment is None:
            return fit
        if (effect := fit.adjustment.design_effect) > config.enough_design_effect:
            if fit.changed:
                return fit
            config = replace(config, tukey=config.bent_tukey, moved_block=math.inf)
            lenient = replace(finish, config=config, plane_weight=effect * config.bent_plane_weight)
            sensors = self.find_sensors()
            cameras = sensors if sensors and are_cameras(self.scans, sensors) else None
            return lenient.converge(fit.samples, fit.pose, 2, cameras)
        growth = 5 * config.enough_design_effect / max(effect - 1.5, 0.1)
        count = min(
            config.largest_sample // sum(len(rows) > 0 for rows in fit.samples), int(config.first_sample * growth)
        )
        return finish.converge(sample_overlap(self.scans, fit.pose, count, config.reach), fit.pose, 4)

    def converge(self, samples: Samples, pose: Tensor, steps: int, cameras: Sensors | None = None) -> Fit:
        fit = Fit(pose, None, samples, self.matches)
        for _ in range(steps):
            equations = Contacts(self.scans, samples, fit.pose, self.config.reach).equations(cameras)
            if len(equations.residuals) < _LEAST_EQUATIONS:
                break
            adjustment = Adjustment(equations, fit.pose, self._beliefs(fit.pose), self.config, self.scaled)
            fit = Fit(adjustment.pose, adjustment, samples, self.matches)
            if adjustment.progress < _SETTLED * adjustment.design_effect:
                break
        return fit

    def _beliefs(self, pose: Tensor) -> np.ndarray:
        """They are so weak that they hold only what the surfaces leave free."""
        system, poses = 1e-6 * np.eye(8), as_array(pose, torch.float64)[None]
        if self.matches is not None:
            system += self.config.match_weight * self.matches.systems(poses)[0]
        if self.planes and self.plane_weight:
            system += self.plane_weight * self.planes[0].squaring(poses, self.planes[1])[0]
        return system
