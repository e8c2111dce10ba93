"""A quick test of many poses on the voxels, which spares most of them the real points."""

import torch
from torch import Tensor

from malca._tensors import gather
from malca.geometry.patches import Patches, dot, unit
from malca.geometry.scale import sample_rows
from malca.geometry.transforms import rotate, transform
from malca.rigid.finish.contacts import Scans

_POINTS, _REACH, _HEIGHT = 120, 1.5, 0.5  # voxels


def coarse_fits(scans: Scans, probes: tuple[Patches, Patches], poses: Tensor) -> Tensor:
    """``(H,)``: the share of the smaller scan's probes that lie on the other's voxels, and parallel to them."""
    side = int(len(scans[1].coarse.normals) < len(scans[0].coarse.normals))
    own, other = Patches(sample_rows(probes[side].table, _POINTS)), scans[1 - side].coarse
    poses = (torch.linalg.inv(poses) if side else poses).float()
    places, normals = transform(poses, own.points), unit(rotate(poses, own.normals))
    rows = other.tree.query(places, 1, _REACH)[1][..., 0]
    partners, across = (gather(part, rows.clamp(min=0)) for part in (other.points, other.normals))
    across = unit(across)
    fits = (rows >= 0) & (dot(partners - places, across).abs() < _HEIGHT) & (dot(normals, across).abs() > 0.8)
    return fits.float().mean(1)
