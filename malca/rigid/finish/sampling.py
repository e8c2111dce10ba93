"""Samples of the overlap that are densest where the pose is least constrained."""

import numpy as np
import torch
from torch import Tensor

from malca.geometry.motions import leverages, plane_jacobian
from malca.geometry.scale import spread_rows
from malca.geometry.transforms import transform
from malca.ops.jit import as_array
from malca.rigid.finish.contacts import Samples, Scans, target_share
from malca.scans.dense import DenseCloud

_DRAWN, _EVEN_SHARE = 3, 0.3


def sample_overlap(scans: Scans, pose: Tensor, count: int, radius: float) -> Samples:
    """About ``count`` rows of each scan within ``radius`` of the other; none of a scan that serves as the surface."""
    share, none = target_share(scans), torch.empty(0, dtype=torch.long)

    def sample(own: DenseCloud, other: DenseCloud, motion: Tensor) -> Tensor:
        near = other.coarse.tree.query(transform(motion.float(), own.coarse.points), 1, radius)[1][:, 0] >= 0
        return sample_by_leverage(own, near.numpy(), count)

    return (
        none if share == 0 else sample(scans[0], scans[1], pose),
        none if share == 1 else sample(scans[1], scans[0], torch.linalg.inv(pose)),
    )


def sample_by_leverage(scan: DenseCloud, wanted: np.ndarray, count: int) -> Tensor:
    """Rows of the scan's points, in the ``wanted`` ``(V,)`` voxels of its coarse surface."""
    if not wanted.any():
        return torch.empty(0, dtype=torch.long)
    coarse = scan.coarse
    need = leverages(plane_jacobian(coarse.points, coarse.normals * torch.from_numpy(wanted[:, None]))).numpy()
    need = (need + _EVEN_SHARE * need[wanted].mean() + 1e-9) * wanted
    rows = spread_rows(len(scan.points), int(_DRAWN * count / wanted.mean())).numpy()
    voxels = coarse.tree.query_array(as_array(scan.points).take(rows, 0))[1][:, 0]
    if np.count_nonzero(need := need[voxels]) <= count:
        return torch.from_numpy(rows[need > 0])
    totals = (need / np.sqrt(np.bincount(voxels))[voxels]).cumsum()
    return torch.from_numpy(rows[np.diff(np.floor(totals * (count / totals[-1])), prepend=0) > 0])
