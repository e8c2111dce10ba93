"""The metrics of one pair. Poses are 4x4, from source to target; lengths are metres."""

import numpy as np
from scipy.spatial.transform import Rotation

INLIER_DISTANCE, RECALL_DISTANCE, FMR_RATIO = 0.1, 0.2, 0.05


def inlier_ratio(source: np.ndarray, target: np.ndarray, truth: np.ndarray) -> float:
    """The share of matched points ``(K, 3)`` that the true pose brings within 0.1; 0 for fewer than 3 matches."""
    if len(source) < 3:
        return 0.0
    return float(np.mean(np.linalg.norm(source @ truth[:3, :3].T + truth[:3, 3] - target, axis=1) < INLIER_DISTANCE))


def benchmark_error(estimate: np.ndarray, truth: np.ndarray, information: np.ndarray) -> float:
    """3DMatch's stand-in for the RMSE over the overlap. Unlike that, it counts rotations by half their angle."""
    if information[0, 0] <= 0:
        return np.inf
    difference = np.linalg.solve(truth, estimate)
    error = np.r_[difference[:3, 3], Rotation.from_matrix(difference[:3, :3]).as_quat(canonical=True)[:3]]
    return float(np.sqrt(max(0, error @ information @ error / information[0, 0])))


def rotation_error(estimate: np.ndarray, truth: np.ndarray) -> float:
    """In degrees."""
    return float(np.degrees(np.arccos(np.clip((np.trace(estimate[:3, :3].T @ truth[:3, :3]) - 1) / 2, -1, 1))))


def translation_error(estimate: np.ndarray, truth: np.ndarray, at: np.ndarray | None = None) -> float:
    """How far apart the two poses put the point ``at`` of the source; its origin by default."""
    return float(np.linalg.norm((estimate - truth)[:3] @ np.r_[np.zeros(3) if at is None else at, 1]))
