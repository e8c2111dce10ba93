"""How placed scans meet, on the search's voxels: where they touch, and where one lies in the other's free space."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.geometry.scale import sample_rows
from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.multiway.stations import Station
from malca.rigid.refinement import refine_poses

_PROBES = 400
_TOUCHING, _APART = 1.4, 2.0  # voxels
_SETTLING_RADII = (5.0, 3.0, 2.0, 1.5)
_GUESSED_SENSOR = 0.3  # what its free space counts for
_SAME = 0.5  # voxels, within which an earlier measurement stands


class Meeting(NamedTuple):
    overlap: float  # the larger of the shares of each scan that touch the other
    contacts: float  # probes of both
    violations: float


class Meetings:
    """Remembers what it has measured."""

    def __init__(self, stations: list[Station]) -> None:
        self._stations = stations
        self._known: dict[tuple[int, int, bool], tuple[np.ndarray, Meeting]] = {}

    def measure(self, first: int, second: int, pose: np.ndarray, *, settled: bool = False) -> Meeting:
        """With ``settled``, after a few steps of ICP: what remains then is not drift."""
        if first > second:
            first, second, pose = second, first, np.linalg.inv(pose)
        source, target, key = self._stations[first], self._stations[second], (first, second, settled)
        if key not in self._known or source.distance(pose, self._known[key][0]) > _SAME * source.voxel:
            self._known[key] = pose, meet(source, target, settle(source, target, pose) if settled else pose)
        return self._known[key][1]


def meet(source: Station, target: Station, pose: np.ndarray) -> Meeting:
    ways = _one_way(source, target, pose), _one_way(target, source, np.linalg.inv(pose))
    overlaps, contacts, violations = zip(*ways, strict=True)
    return Meeting(max(overlaps), sum(contacts), sum(violations))


def settle(source: Station, target: Station, pose: np.ndarray) -> np.ndarray:
    level, unit = source.encoded.level, np.diag([target.voxel] * 3 + [1])
    points, normals = sample_rows(level.points, _PROBES), sample_rows(level.normals, _PROBES)
    start = points.new_tensor(np.linalg.inv(unit) @ pose @ unit)[None]
    none = Correspondences(points[None, :0], points[None, :0], points[None, :0, 0])
    points = points * (source.voxel / target.voxel)
    poses = refine_poses(start, points, normals, target.encoded.surface, none, 0.0, _SETTLING_RADII)
    return unit @ poses[0].double().numpy(force=True) @ np.linalg.inv(unit)


def _one_way(own: Station, other: Station, pose: np.ndarray) -> Meeting:
    points: Tensor = sample_rows(own.encoded.level.points, _PROBES)
    places = transform(points.new_tensor(pose / other.voxel), points * own.voxel)
    coarser = max(1.0, own.voxel / other.voxel)
    distances = other.encoded.surface.tree.query(places, 1, _APART * coarser)[0][:, 0]
    contacts, violations = float((distances < _TOUCHING * coarser).sum()), 0.0
    if other.free_space is not None:
        seen_through = other.free_space.classify(places[None])[0][0] & torch.isinf(distances)
        violations = float(seen_through.sum()) * (1 if other.encoded.viewpoint_is_exact else _GUESSED_SENSOR)
    return Meeting(contacts / len(points), contacts, violations)
