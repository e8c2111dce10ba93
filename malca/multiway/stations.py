"""What stays in memory of each scan: a sample of its points, and one encoding."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from malca.geometry.scale import shared_voxel_size
from malca.ops.voxels import voxel_pool
from malca.rigid.pipeline import RigidPipeline
from malca.scans.encoded import EncodedScan
from malca.scans.encoder import Encoder
from malca.scans.free_space import FreeSpace
from malca.scans.pair import ScanPair
from malca.scans.prepared import PreparedScan, prepare_cloud

_MOST_POINTS = 120_000


@dataclass(frozen=True)
class Model:
    """What every task is given."""

    pipeline: RigidPipeline
    encoder: Encoder


@dataclass(frozen=True, eq=False)
class Station:
    """Poses in this package are float64, in the caller's units, between frames centred on the scans."""

    scan: PreparedScan
    site_size: float  # the voxel size that most of the site's scans share
    encoded: EncodedScan  # for the search's first attempt
    free_space: FreeSpace | None
    up: np.ndarray | None = None  # (3,), of unit length

    @property
    def center(self) -> np.ndarray:
        return self.scan.center.numpy()

    @property
    def voxel(self) -> float:
        return self.encoded.frame.voxel_size

    @cached_property
    def spread(self) -> np.ndarray:
        """``(4, 4)``: the norm of ``(pose - other) @ spread`` is how far apart two poses put the scan, as an RMS."""
        points = np.pad(self.encoded.level.points.numpy(force=True), ((0, 0), (0, 1)), constant_values=1).astype(float)
        variances, axes = np.linalg.eigh(points.T @ points / len(points))
        return np.diag([self.voxel] * 3 + [1]) @ axes * np.sqrt(variances.clip(0))

    @cached_property
    def radius(self) -> float:
        """Root mean square."""
        return max(float(np.linalg.norm(self.spread[:3])), self.voxel)

    def distance(self, pose: np.ndarray, other: np.ndarray) -> np.ndarray:
        """How far apart two poses ``(..., 4, 4)`` put the scan."""
        return np.linalg.norm((pose - other) @ self.spread, axis=(-2, -1))


def sample_scan(model: Model, cloud: Any, name: str) -> PreparedScan:
    """Cleaned, and averaged on a grid if it is large. It shares no memory with ``cloud``, which may be reused."""
    scan = prepare_cloud(cloud, name, model.pipeline.config.points, None)
    points, grid = scan.points if len(scan.points) > _MOST_POINTS else scan.points.clone(), scan.own_size / 6
    while len(points) > _MOST_POINTS:
        points, grid = voxel_pool(points, grid, scan.center)[0] + scan.center, 1.5 * grid
    none = np.empty(0, int)
    cloud = scan.cloud._replace(points=points, dropped_rows=none)
    return replace(scan, cloud=cloud, strays=none, points=points, reused=False, encodings={}, _dense=None)


def site_voxel_size(scans: list[PreparedScan]) -> float:
    return float(np.quantile([scan.own_size for scan in scans], 0.5, method="lower"))


def voxel_size_of(site_size: float, *scans: PreparedScan) -> float:
    """The site's, so that one encoding serves every pair; whole octaves from it for scans of quite another size."""
    if pinned := [scan.pinned_size for scan in scans if scan.pinned_size]:
        return max(pinned)
    octaves = math.log2(shared_voxel_size([scan.own_size for scan in scans]) / site_size)
    return site_size * 2.0 ** math.trunc(octaves + math.copysign(0.25, octaves))


def encode_scan(model: Model, scan: PreparedScan, site_size: float, up: np.ndarray | None = None) -> Station:
    attempt = model.pipeline.config.pose_search.attempts[0]
    encoded = model.encoder.encode(scan, attempt.scale * voxel_size_of(site_size, scan), attempt.viewpoints)
    # Free space is the best witness against a wrong join, so the sensor's place is worth a search.
    place = None if scan.mesh else encoded.sensor_place
    return Station(scan, site_size, encoded, None if place is None else FreeSpace(encoded.points, place), up)


def settle_viewpoints(stations: list[Station]) -> None:
    """Where most scans bear out their sensor's stated place, believe it at every scale.

    The search for a better place costs time, and may put the sensor behind a flat scan.
    """
    known = [station for station in stations if station.encoded.viewpoint_is_exact]
    for station in known if 2 * len(known) > len(stations) else ():
        assert station.encoded.viewpoint is not None
        station.scan.viewpoint = station.encoded.frame.to_caller(station.encoded.viewpoint).cpu()


def pair_of(model: Model, source: Station, target: Station) -> ScanPair:
    """On copies, so that encodings at other scales are not kept."""
    scans = replace(source.scan), replace(target.scan)
    up = None if source.up is None else (torch.tensor(source.up).float(), torch.tensor(target.up).float())
    return ScanPair(*scans, voxel_size_of(source.site_size, *scans), model.encoder, up)


def to_caller(pose: np.ndarray, source: Station, target: Station) -> np.ndarray:
    return shift(target.center) @ pose @ shift(-source.center)


def from_caller(pose: np.ndarray, source: Station, target: Station) -> np.ndarray:
    return shift(-target.center) @ pose @ shift(source.center)


def shift(vector: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3] = vector
    return matrix
