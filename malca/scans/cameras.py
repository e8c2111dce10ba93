"""Telling depth cameras from scanners."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from malca.scans.encoded import EncodedScan

_CAMERA_FOCUS = 0.75  # the length of the mean ray: 1 for a narrow view, 0.5 for a half sphere


def find_cameras(scans: Sequence[EncodedScan]) -> tuple[Tensor, Tensor] | None:
    """Where both sensors were, if both views are as narrow as a camera's.

    They are searched for, so that the pose does not depend on where a frame's origin lies.
    """
    places = []
    for scan in scans:
        if (place := scan.sensor_place) is None or F.normalize(scan.surface.points - place).mean(
            0
        ).norm() < _CAMERA_FOCUS:
            return None
        places.append(place.cpu())
    return places[0], places[1]
