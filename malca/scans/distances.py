"""Signed distances to a scan's surface, and what they say of a fit."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca._tensors import gather
from malca.geometry.patches import Patches, dot
from malca.geometry.scale import sample_rows
from malca.geometry.transforms import transform
from malca.scans.dense import DenseCloud

_REACH = 4.0  # voxels; a point farther off is outside the overlap
PROBES = 600  # enough to measure an overlap
_CHUNK = 1 << 16
_ON_SURFACE, _BAND = 5.0, (0.02, 1.0)  # times the noise, but within these voxels
_LEVEL = 0.6  # the share of the normals along one direction, from which a scan is a terrain or a facade


class Overlap(NamedTuple):
    share: float  # of the points that lie on the surface
    residual: float  # their root mean square distance to it, in voxels


def distances_to(scan: DenseCloud, points: np.ndarray) -> np.ndarray:
    """`signed_distances` in the caller's frame and unit."""
    found = np.empty(len(points))
    for start in range(0, len(points), _CHUNK):
        places = scan.frame.to_working(torch.from_numpy(points[start : start + _CHUNK]))
        found[start : start + _CHUNK] = signed_distances(scan, places) * scan.frame.voxel_size
    return found


def signed_distances(scan: DenseCloud, places: Tensor, reach: float = _REACH) -> Tensor:
    """``(N,)``, positive in front of the surface; NaN past its rim or beyond ``reach``."""
    rows, table = map(torch.from_numpy, scan.nearest(places.nan_to_num(1e9).clamp(-1e9, 1e9).numpy(), reach))
    there = Patches(table)
    offsets = gather(places, rows) - there.points
    heights, squares = dot(offsets, there.normals), dot(offsets, offsets)
    # A line's or a volume's normal means nothing, and a mesh's nearest point may be on an edge.
    across = (squares - dot(offsets, there.axes[:, 2]).square() * there.is_line).clamp(min=0).sqrt()
    lengths = torch.where(there.is_line | there.is_volume | scan.exact, across, heights.abs())
    fronts = _fronts(scan, there)
    signed = lengths.copysign(torch.where(heights.abs() > 1e-3 * lengths, heights * fronts, dot(offsets, there.points)))
    # The corners of a 2D scan pass for planes, in which any point would lie.
    over = (squares - 2 * torch.where(there.is_line, lengths, heights).square() < 2 * there.extents) & ~(
        scan.is_outline & ~there.is_line
    )
    return places.new_full((len(places),), math.nan).index_put_((rows[over],), signed[over])


def measure_overlap(scan: DenseCloud, places: Tensor) -> Overlap:
    """A point lies on the surface if it is within a few times the noise, which the points themselves give."""
    gaps = signed_distances(scan, places, 2 * _BAND[1]).abs()
    if not len(gaps := gaps[gaps < _BAND[1]]):
        return Overlap(0.0, math.nan)
    gaps = gaps[gaps <= (_ON_SURFACE * 1.48 * gaps.median()).clamp(*_BAND)]
    return Overlap(len(gaps) / len(places), float(gaps.square().mean().sqrt()))


def mutual_overlap(scans: tuple[DenseCloud, DenseCloud], pose: Tensor) -> Overlap:
    """The larger of both scans' shares, and the residual against the one that shows the surface better."""
    ways = [
        measure_overlap(other, transform(move.float(), sample_rows(own.points, PROBES)))
        for own, other, move in zip(scans, scans[::-1], (pose, torch.linalg.inv(pose)), strict=True)
    ]
    share = max(way.share for way in ways)
    return Overlap(share, min(way.residual for way in ways if way.share >= share / 4))


def _fronts(scan: DenseCloud, patches: Patches) -> Tensor:
    """``(N,)``: positive where a normal points out of a mesh, at the sensor, up a terrain, or else off the centre."""
    if scan.exact:
        return patches.lifts + 1
    # A terrain that passes through the frame's origin can seem to be seen from there.
    if scan.viewpoint is not None and scan.viewpoint_is_exact and scan.coarse.tree.query(scan.viewpoint)[0] > 2:
        return dot(patches.normals, scan.viewpoint - patches.points)
    normals = scan.coarse.normals
    shares, axes = torch.linalg.eigh(normals.T @ normals)
    if shares[2] < _LEVEL * shares.sum():
        return dot(patches.normals, patches.points)
    return patches.normals @ (axes[:, 2] * axes[axes[:, 2].abs().argmax(), 2].sign())
