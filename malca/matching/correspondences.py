"""Places that are taken to be the same in two clouds."""

from typing import NamedTuple

from torch import Tensor


class Correspondences(NamedTuple):
    source: Tensor  # (..., K, 3)
    target: Tensor  # (..., K, 3)
    weights: Tensor  # (..., K)
