"""The scans of a file that holds each in its own sensor's frame, as E57 and PTX do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from malca.io.cloud import PointCloud, are_zeros, zeros_are_missing
from malca.io.columns import add_column, holds_exactly
from malca.io.motion import Motion, move_pose, nearest_rotations, pose_of


@dataclass(frozen=True, eq=False)
class Station:
    count: int
    pose: np.ndarray | None = None  # From the sensor's frame to the cloud's; None if unknown.
    grid: tuple[int, int] | None = None  # PTX's columns and rows.
    description: dict[str, Any] | None = None  # What E57 says of the scan.
    dtypes: dict[str, np.dtype] = field(default_factory=dict)  # Of its fields, before they were merged.


@dataclass(frozen=True, eq=False)
class Stations:
    """Each takes the next rows of the cloud."""

    each: list[Station]

    def moved(self, motion: Motion, _cloud: PointCloud) -> "Stations":
        return Stations([s if s.pose is None else replace(s, pose=move_pose(motion, s.pose)) for s in self.each])


def placed(local: PointCloud, station: Station) -> PointCloud:
    """A scan in its file's frame."""
    # The identity is what exporters write when they do not know the sensor's place.
    if station.pose is not None and not np.array_equal(station.pose, np.eye(4)):
        local = replace(local, viewpoint=np.zeros(3)).transformed(station.pose, local.frame)
    dtypes = {name: values.dtype for name, values in local.fields.items()}
    local.metadata["stations"] = Stations([replace(station, dtypes=dtypes)])
    return local


def merged(scans: list[PointCloud]) -> PointCloud:
    """All scans, with their numbers in the field `scan`. What one lacks is NaN for its points."""
    if len(scans) < 2:
        if not scans:
            raise ValueError("holds no scans")
        return scans[0]

    def joined(parts: list[np.ndarray | None]) -> np.ndarray:
        shape = next(part.shape[1:] for part in parts if part is not None)
        gaps = (np.broadcast_to(np.float32(np.nan), (len(scan), *shape)) for scan in scans)
        return np.concatenate([gap if part is None else part for part, gap in zip(parts, gaps, strict=True)])

    names = dict.fromkeys(name for scan in scans for name in scan.fields)
    fields = {name: joined([scan.fields.pop(name, None) for scan in scans]) for name in names}
    add_column(fields, "scan", np.repeat(np.arange(len(scans), dtype=np.uint32), [len(scan) for scan in scans]))
    normals = joined([scan.normals for scan in scans]) if any(scan.normals is not None for scan in scans) else None
    metadata = scans[0].metadata | {"stations": Stations([scan.metadata["stations"].each[0] for scan in scans])}
    return PointCloud(joined([scan.points for scan in scans]), normals, None, fields, metadata, frame=scans[0].frame)


def split(cloud: PointCloud, needs_exact_rotations: bool = False) -> Iterator[tuple[PointCloud, Station]]:
    """Each scan in its sensor's frame again, with NaN for its missing returns."""
    stations, start, has_zeros = _stations_of(cloud), 0, zeros_are_missing(cloud)
    for station in stations:
        if needs_exact_rotations and station.pose is not None:  # Those of PTX have six decimals.
            station = replace(
                station, pose=pose_of(nearest_rotations(station.pose[None, :3, :3])[0], station.pose[:3, 3])
            )
        rows = slice(start, start := start + station.count)
        fields = {name: values[rows] for name, values in cloud.fields.items()}
        if len(stations) > 1:
            fields = _unmerged(fields, station, {name for other in stations for name in other.dtypes})
        normals = None if cloud.normals is None else cloud.normals[rows]
        if len(stations) > 1 and normals is not None and np.isnan(normals).all():
            normals = None
        scan = PointCloud(cloud.points[rows], normals, None, fields, {"was_float32": cloud.metadata.get("was_float32")})
        if station.pose is not None or has_zeros:
            scan = scan.transformed(np.eye(4) if station.pose is None else np.linalg.inv(station.pose))
            scan.points[are_zeros(cloud.points[rows]) & has_zeros] = np.nan
        yield scan, station


def _stations_of(cloud: PointCloud) -> list[Station]:
    stations: list[Station] = cloud.metadata.get("stations", Stations([])).each
    if sum(station.count for station in stations) != len(cloud):
        stations = [Station(len(cloud))]
    elif len(stations) > 1:
        numbers = np.repeat(np.arange(len(stations), dtype=np.uint32), [station.count for station in stations])
        is_in_order = any(np.array_equal(cloud.fields.get(name, ()), numbers) for name in ("scan", "scan_"))
        stations = stations if is_in_order else [Station(len(cloud))]
    if len(stations) > 1 or cloud.viewpoint is None:
        return stations
    rotation = np.eye(3) if stations[0].pose is None else stations[0].pose[:3, :3]
    return [replace(stations[0], pose=pose_of(rotation, cloud.viewpoint))]


def _unmerged(fields: dict[str, np.ndarray], station: Station, merged_names: set[str]) -> dict[str, np.ndarray]:
    del fields["scan_" if "scan" in merged_names else "scan"]
    for name in merged_names & set(fields):
        if name not in station.dtypes and np.isnan(fields[name]).all():
            del fields[name]
        elif name in station.dtypes and holds_exactly(fields[name], station.dtypes[name]):
            fields[name] = fields[name].astype(station.dtypes[name], copy=False)
    return fields
