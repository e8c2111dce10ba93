"""Triangle meshes, and points on their surface."""

from typing import NamedTuple

import torch
from torch import Tensor

from malca._tensors import gather
from malca.ops.neighbors import NeighborIndex

_PLASTIC = 1.324717957244746  # its inverse powers step through a square more evenly than chance does


class Mesh(NamedTuple):
    vertices: Tensor  # (V, 3), float64
    faces: Tensor  # (T, 3), rows of finite vertices

    def area_normals(self) -> Tensor:
        """``(T, 3)``: each face's normal by its winding, as long as twice its area."""
        a, b, c = gather(self.vertices, self.faces).unbind(1)
        return torch.linalg.cross(b - a, c - a)

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Points ``(count, 3)`` spread evenly by area, the same on every call, and the face ``(count,)`` of each."""
        steps = torch.arange(count, dtype=torch.float64, device=self.vertices.device) + 0.5
        areas = self.area_normals().norm(dim=1).cumsum(0)
        faces = torch.searchsorted(areas, steps * (areas[-1] / count)).clamp(max=len(areas) - 1)
        shares = torch.stack([steps / _PLASTIC, steps / _PLASTIC**2], 1).frac()
        shares = torch.where(shares.sum(1, keepdim=True) > 1, 1 - shares, shares)
        a, b, c = gather(self.vertices, self.faces[faces]).unbind(1)
        return a + shares[:, :1] * (b - a) + shares[:, 1:] * (c - a), faces

    def nearest_vertices(self, points: Tensor) -> Tensor:
        """The rows ``(N,)`` of the faces' vertices that are nearest to ``points`` ``(N, 3)``."""
        used = self.faces.unique()
        origin = self.vertices[used[0]]
        return used[NeighborIndex(self.vertices[used] - origin).query(points - origin)[1][:, 0]]
