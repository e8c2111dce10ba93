"""A deformation of space that applies to any points, and its file format."""

from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from malca._tensors import gather
from malca.io import atomic_write
from malca.io.blocks import row_blocks
from malca.io.errors import regular_file
from malca.io.motion import turn_normals
from malca.ops.neighbors import NeighborIndex
from malca.ops.pickling import PickledByValue
from malca.scans.frame import Frame
from malca.scans.inputs import as_points

FORMAT_VERSION = 1
_ARRAYS = ("points", "places", "jacobians")
_BLENDED, _FARTHEST = 4, 1e6


@dataclass(frozen=True, eq=False)
class WarpField(PickledByValue):
    """Call it on ``(N, 3)`` points in the source's frame to get their places in the target's, in float64.

    It holds samples of the source's surface, each with an affine motion. A point blends those of its four nearest,
    with weights that vary continuously; so far from the source it follows the nearest part.

    Attributes:
        points, places: ``(S, 3)``, the samples before and after.
        jacobians: ``(S, 3, 3)``, the linear part of each motion.
    """

    points: np.ndarray = field(repr=False)
    places: np.ndarray = field(repr=False)
    jacobians: np.ndarray = field(repr=False)

    def __post_init__(self) -> None:
        count, arrays = len(self.points), [getattr(self, name) for name in _ARRAYS]
        shapes = [array.shape for array in arrays]
        if (
            not count
            or shapes != [(count, 3), (count, 3), (count, 3, 3)]
            or not all(np.isfinite(a).all() for a in arrays)
        ):
            raise ValueError(f"a warp field needs finite arrays of shapes (S, 3), (S, 3) and (S, 3, 3), got {shapes}")

    def __call__(self, points: Any) -> Any:
        """A tensor gives a tensor, without gradients. Rows that are not finite give NaN."""
        moved = self.move(as_points(points, "points"))[0]
        return torch.from_numpy(moved).to(points.device) if isinstance(points, Tensor) else moved

    def move(self, points: np.ndarray, normals: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """The moved points, and their ``normals`` turned with the surface."""
        moved, turned = np.empty(points.shape), None if normals is None else np.empty_like(normals)
        for rows in row_blocks(points):
            moved[rows], jacobians = self.motion(points[rows].astype(float))
            if normals is not None and turned is not None:
                turned[rows] = turn_normals(jacobians, normals[rows])
        return moved, turned

    def motion(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places ``(N, 3)`` of float64 points, and the Jacobians ``(N, 3, 3)`` there; for `PointCloud.moved`."""
        places, jacobians = self._blend(torch.tensor(points))
        return places.numpy(), jacobians.numpy()

    def save(self, path: str | PathLike[str]) -> None:
        """Write a safetensors file."""
        arrays = {name: np.ascontiguousarray(getattr(self, name)) for name in _ARRAYS}
        with atomic_write(path) as temporary:
            temporary.write_bytes(save(arrays, {"malca_warp_field": str(FORMAT_VERSION)}))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "WarpField":
        try:
            with safe_open(regular_file(path), "numpy") as file:
                if (version := (file.metadata() or {}).get("malca_warp_field")) is None:
                    raise ValueError("it holds something else")
                if version != str(FORMAT_VERSION):
                    raise ValueError(
                        f"it has format version {version}, and this release reads {FORMAT_VERSION}; upgrade malca"
                    )
                return cls(*(file.get_tensor(name) for name in _ARRAYS))
        except (SafetensorError, ValueError) as error:
            raise ValueError(f"cannot load a warp field from {path}: {error}") from error

    @cached_property
    def _samples(self) -> tuple[Frame, NeighborIndex, Tensor]:
        points, places, jacobians = (torch.tensor(getattr(self, name), dtype=torch.float64) for name in _ARRAYS)
        frame = Frame(points.mean(0), float((points - points.mean(0)).abs().max()) or 1.0)
        shifts = places - (jacobians * (points - frame.center)[:, None]).sum(-1)
        return frame, NeighborIndex(frame.to_working(points)), torch.cat([jacobians, shifts[..., None]], -1).flatten(1)

    def _blend(self, points: Tensor) -> tuple[Tensor, Tensor]:
        frame, index, motions = self._samples
        points = torch.where(points.isfinite().all(1, keepdim=True), points, torch.nan)
        distances, rows = index.query(frame.to_working(points).nan_to_num().clamp(-_FARTHEST, _FARTHEST), _BLENDED + 1)
        # Franke and Nielson's weights: a sample's falls to zero as it leaves the nearest four.
        closeness = 1 / (distances.double() + 1e-9)
        weights = (closeness[:, :-1] - closeness[:, -1:]).square() + 1e-20 * closeness[:, :-1].square()
        weights /= weights.sum(1, keepdim=True)
        blended = (weights[:, None] @ gather(motions, rows[:, :-1].clamp(min=0))).view(-1, 3, 4)
        return (blended[..., :3] * (points - frame.center)[:, None]).sum(-1) + blended[..., 3], blended[..., :3]
