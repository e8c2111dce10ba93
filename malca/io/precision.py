"""Whether float32 will do for a cloud's coordinates, judged by the error that it would add."""

import numpy as np

from malca.io.blocks import blocks_of, sample_of
from malca.io.cloud import PointCloud, are_finite, are_zeros

# Shares of the cloud's extent.
_UNAVOIDABLE = 2.5e-7  # what float32 does to a cloud that lies around the origin
_NEGLIGIBLE = 1e-6  # where the format also has doubles
_TOLERABLE = 5e-5  # where it does not
_LARGEST_ERROR = 5e-4  # Half a millimetre, if these are metres: a long survey is no coarser than a short one.


def coordinate_dtype(cloud: PointCloud) -> np.dtype:
    """float32 again for points that were so before a move, unless that shows. PCL loads no other coordinates."""
    if cloud.metadata.get("was_float32") and _rounding_error(cloud.points) <= allowed_error(cloud.points, _NEGLIGIBLE):
        return np.dtype(np.float32)
    return cloud.points.dtype


def float32_holds(points: np.ndarray) -> bool:
    return _rounding_error(points) <= allowed_error(points)


def check_float32_holds(points: np.ndarray, others: str = ".ply, .las, .laz or .e57") -> None:
    if not float32_holds(points):
        raise ValueError(
            f"this format has float32 coordinates, which would move these points by up to "
            f"{_rounding_error(points):.2g}; write {others} instead"
        )


def allowed_error(points: np.ndarray, share: float = _TOLERABLE) -> float:
    sample = sample_of(points)
    sample = sample[are_finite(sample) & ~are_zeros(sample)]
    # Between percentiles, so that strays do not excuse a coarse grid.
    extent = float(np.ptp(np.percentile(sample, [2, 98], axis=0), axis=0).max()) if len(sample) else 0.0
    return max(_UNAVOIDABLE * extent, min(share * extent or _LARGEST_ERROR, _LARGEST_ERROR))


def _rounding_error(points: np.ndarray) -> float:
    """The largest, or for a large cloud that of all but one point in a thousand, which leaves far strays out."""
    if points.dtype == np.float32:
        return 0.0
    largest = 0.0
    for block in blocks_of(points):
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.abs(block - block.astype(np.float32)).ravel()
        errors[np.isnan(errors)] = 0
        rank = len(errors) - 1 - len(errors) // 1000
        largest = max(largest, float(np.partition(errors, rank)[rank]))
    return largest
