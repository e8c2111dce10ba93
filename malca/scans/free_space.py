"""The space that a sensor saw to be empty."""

import numpy as np
import torch
from torch import Tensor

from malca.geometry.range_image import EMPTY, RangeImages, dilate

_MARGIN = 2.5
_POINTS_PER_PIXEL = 2.2  # counting the empty ones


class FreeSpace:
    def __init__(self, points: Tensor, viewpoint: Tensor) -> None:
        self._view = view = RangeImages(
            points, viewpoint[None], min(256, max(8, round((len(points) / _POINTS_PER_PIXEL) ** 0.5)))
        )
        # The nearest of the surrounding returns, so that the edge of a thing does not count as empty.
        self._clear_to = (-dilate(-view.nearest) * (view.nearest < EMPTY)).flatten() - _MARGIN
        self._hidden_from = view.nearest.flatten() + _MARGIN

    def classify(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Which ``points`` ``(H, N, 3)`` lie where the sensor saw through, and which behind what it saw."""
        pixels, ranges = (each.reshape(points.shape[:-1]) for each in self._view.locate(points.flatten(0, -2)))
        both = np.array([ranges < self._clear_to.take(pixels), ranges > self._hidden_from.take(pixels)])
        seen_through, behind = torch.from_numpy(both).to(points.device)
        return seen_through, behind
