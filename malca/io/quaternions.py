"""Sensor orientations as files state them: w, x, y, z. SciPy is slow to import, so it is loaded on use."""

from collections.abc import Sequence

import numpy as np


def rotation_from_quaternion(quaternion: Sequence[float]) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    if not np.any(quaternion):  # Some writers leave an unknown orientation as zeros.
        return np.eye(3)
    return Rotation.from_quat(quaternion, scalar_first=True).as_matrix()


def quaternion_from_rotation(rotation: np.ndarray) -> list[float]:
    from scipy.spatial.transform import Rotation

    return Rotation.from_matrix(rotation).as_quat(canonical=True, scalar_first=True).tolist()
