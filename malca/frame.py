"""A cloud in the frame and unit that the stages work in: centred, with the voxel as the unit of length."""

from dataclasses import dataclass

import torch
from torch import Tensor

from malca.geometry.scale import robust_center
from malca.geometry.transforms import to_matrix
from malca.ops.voxels import voxel_pool


@dataclass(frozen=True)
class Frame:
    """The working frame of one cloud. Centring happens in float64, before any cast."""

    center: Tensor
    voxel_size: float

    def to_working(self, points: Tensor) -> Tensor:
        return ((points.double() - self.center) / self.voxel_size).float()

    def to_caller(self, points: Tensor) -> Tensor:
        return points.double() * self.voxel_size + self.center


def normalize(points: Tensor, voxel_size: float, subdivision: float = 2.0) -> tuple[Tensor, Frame]:
    """``points`` pooled at a fraction of a voxel, in their working frame."""
    frame = Frame(robust_center(points), voxel_size)
    return (voxel_pool(points, voxel_size / subdivision, frame.center)[0] / voxel_size).float(), frame


def pose_to_working(pose: Tensor, source: Frame, target: Frame) -> Tensor:
    rotation = pose[:3, :3].double()
    return to_matrix(rotation.float(), target.to_working(rotation @ source.center + pose[:3, 3]))


def pose_to_caller(pose: Tensor, source: Frame, target: Frame) -> Tensor:
    # Rounding in a float32 rotation, times the lever of map coordinates, would not undo cleanly.
    u, _, vh = torch.linalg.svd(pose[:3, :3].double())
    return to_matrix(u @ vh, target.to_caller(pose[:3, 3]) - u @ vh @ source.center)
