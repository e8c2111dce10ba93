"""A scan whose true pose is known."""

from typing import NamedTuple

import numpy as np


class PosedScan(NamedTuple):
    points: np.ndarray  # (N, 3), in the scan's own frame
    pose: np.ndarray  # (4, 4), from that frame to the scene's
    viewpoint: np.ndarray | None  # the sensor's position in that frame; None for merged scans

    def transform_to(self, target: "PosedScan") -> np.ndarray:
        return np.linalg.solve(target.pose, self.pose)
