"""Places that are taken to be the same in two clouds."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from malca.geometry.motions import add_pull
from malca.ops.jit import as_array, kernel
from malca.ops.vectors import inner, read, rows_of, turned

_HALF_WIDTH = 2.0  # voxels; a match that is this far off counts a quarter


class Correspondences(NamedTuple):
    source: Tensor  # (..., K, 3)
    target: Tensor  # (..., K, 3)
    weights: Tensor  # (..., K)

    def systems(self, poses: np.ndarray) -> np.ndarray:
        """``(H, 8, 8)``, of the steps of ``poses`` ``(H, 4, 4)`` that draw the ends together. All count as one."""
        source, target, weights = map(as_array, self)
        shape, systems = (len(poses), weights.shape[-1]), np.zeros((len(poses), 8, 8))
        _draw_together(poses, source.reshape(*shape, 3), target.reshape(*shape, 3), weights.reshape(shape), systems)
        return systems


@kernel
def _draw_together(
    poses: np.ndarray, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, systems: np.ndarray
) -> None:
    for h in range(len(poses)):
        pose, source, target, system, total = rows_of(poses[h]), sources[h], targets[h], systems[h], 0.0
        for k in range(len(source)):
            total += weights[h, k]
        for k in range(len(source)):
            place = turned(pose, read(source, k, 0)) + pose[3]
            offset = read(target, k, 0) - place
            nearness = 1 / (1 + inner(offset, offset) / _HALF_WIDTH**2)
            add_pull(system, place, offset, weights[h, k] / max(total, 1e-6) * nearness * nearness)
