"""Where the sensors of a pair stood, and whether they were depth cameras."""

from collections.abc import Sequence

from torch import Tensor

from malca.geometry.patches import unit
from malca.scans.dense import DenseCloud
from malca.scans.encoded import EncodedScan

Sensors = tuple[Tensor, Tensor]  # (3,) each, in its scan's working frame and on the CPU

_CAMERA_FOCUS = 0.75  # the length of the mean ray: 1 for a narrow view, 0.5 for a half sphere


def find_sensors(scans: Sequence[EncodedScan]) -> Sensors | None:
    """They are searched for, so that the result does not depend on where a frame's origin lies."""
    if (own := scans[0].sensor_place) is None or (other := scans[1].sensor_place) is None:
        return None
    return own.cpu(), other.cpu()


def are_cameras(scans: Sequence[DenseCloud], sensors: Sensors) -> bool:
    """Whether both views are as narrow as a camera's."""
    rays = (unit(scan.coarse.points - place) for scan, place in zip(scans, sensors, strict=True))
    return all(each.mean(0).norm() >= _CAMERA_FOCUS for each in rays)
