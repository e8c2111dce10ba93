"""A cloud in the frame and unit that the stages work in: centred, with the voxel as the unit of length."""

from dataclasses import dataclass

import torch
from torch import Tensor

from malca.geometry.scale import robust_center
from malca.geometry.transforms import to_matrix
from malca.ops.voxels import voxel_pool

_FARTHEST = 1e5  # voxels; beyond it float32 cannot tell neighbours apart
_ROUNDING = 2e-5


@dataclass(frozen=True)
class Frame:
    """The working frame of one cloud. Centring happens in float64, before any cast."""

    center: Tensor
    voxel_size: float

    def to_working(self, points: Tensor) -> Tensor:
        return ((points.to(self.center) - self.center) / self.voxel_size).float()

    def to_caller(self, points: Tensor) -> Tensor:
        return points.double() * self.voxel_size + self.center


def normalize(
    points: Tensor, voxel_size: float, device: torch.device | None = None, center: Tensor | None = None
) -> tuple[Tensor, Frame]:
    """``points`` pooled at half a voxel, in their working frame."""
    center = robust_center(points) if center is None else center
    pooled = voxel_pool(points, voxel_size / 2, center)[0] / voxel_size
    return pooled.clamp(-_FARTHEST, _FARTHEST).to(device, torch.float32), Frame(center.to(device), voxel_size)


def drop_strays(points: Tensor) -> Tensor:
    """Leave out points nearly alone in a cube of 4 voxels, unless the whole cloud is that sparse."""
    labels = voxel_pool(points, 4.0)[1].long()
    kept = (labels.bincount()[labels] > 2) & (points.abs().amax(1) < _FARTHEST)
    return points[kept] if 4 * kept.sum() > len(points) else points


def pose_to_working(poses: Tensor, source: Frame, target: Frame) -> Tensor:
    """For any leading axes, as is the inverse. A pose that was rounded is made rigid about the source's centre."""
    poses = poses.to(source.center)
    u, _, vh = torch.linalg.svd(poses[..., :3, :3])
    return to_matrix((u @ vh).float(), target.to_working(poses[..., :3, :3] @ source.center + poses[..., :3, 3]))


def pose_to_caller(poses: Tensor, source: Frame, target: Frame) -> Tensor:
    """A scale in a pose is kept, but not float32's rounding, which would not undo cleanly at map coordinates."""
    u, sizes, vh = torch.linalg.svd(poses[..., :3, :3].double())
    scales = sizes.mean(-1, keepdim=True)[..., None]
    linear = u @ vh * torch.where((scales - 1).abs() < _ROUNDING, 1, scales)
    return to_matrix(linear, target.to_caller(poses[..., :3, 3]) - linear @ source.center)
