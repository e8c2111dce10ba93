"""Leica's PTX: scans as text, each a full grid in its sensor's frame under a header with its pose."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from malca.io.blocks import row_blocks
from malca.io.cloud import COORDINATES, PointCloud, are_finite, are_zeros
from malca.io.columns import COLOURS, cloud_from_columns, columns_from_records, largest
from malca.io.errors import check_holds
from malca.io.polygons import colour_bytes, report_unstored
from malca.io.records import format_rows, parse_records
from malca.io.stations import Station, merged, placed, split
from malca.io.transforms import as_transform

_FIELDS = {3: [], 4: ["intensity"], 6: [*COLOURS], 7: ["intensity", *COLOURS]}


def read(path: Path) -> PointCloud:
    with path.open("rb") as file:
        lines = filter(bytes.strip, file)
        return merged([_read_points(lines, station) for station in _stations(lines)])


def count_scans(path: Path) -> int:
    with path.open("rb") as file:
        lines = filter(bytes.strip, file)
        count = 0
        for station in _stations(lines):
            _skip_points(lines, station)
            count += 1
        return count


def read_scan(path: Path, index: int) -> PointCloud:
    with path.open("rb") as file:
        lines = filter(bytes.strip, file)
        for number, station in enumerate(_stations(lines)):
            if number == index:
                return _read_points(lines, station)
            _skip_points(lines, station)
    raise ValueError(f"has no scan {index}")


def _stations(lines: Iterator[bytes]) -> Iterator[Station]:
    """The caller consumes each scan's points before it asks for the next."""
    while header := [line.removeprefix(b"\xef\xbb\xbf").split() for line in islice(lines, 10)]:
        if [len(row) for row in header] != [1, 1, 3, 3, 3, 3, 4, 4, 4, 4] or not (
            header[0][0] + header[1][0]
        ).isdigit():
            raise ValueError("truncated or not PTX: a scan must start with its columns, its rows and 8 lines of pose")
        columns, rows = int(header[0][0]), int(header[1][0])
        yield Station(columns * rows, as_transform(np.array(header[6:], np.float64).T), (columns, rows))


def _skip_points(lines: Iterator[bytes], station: Station) -> None:
    check_holds(station.count, sum(1 for _ in islice(lines, min(station.count, 2**62))), "points")


def _read_points(lines: Iterator[bytes], station: Station) -> PointCloud:
    first = next(lines, b"0 0 0") if station.count else b"0 0 0"
    if (width := len(first.split())) not in _FIELDS:
        raise ValueError(f"a point has {width} values, not x, y, z, an intensity and perhaps a colour")
    dtype = np.dtype([(name, "u1" if name in COLOURS else "f8") for name in (*COORDINATES, *_FIELDS[width])])

    def whole(line: bytes) -> bytes:  # Some scanners give a missing return no colour.
        return line.rstrip() + b" 0 0 0" if line.startswith(b"0") and len(line.split()) == width - 3 == 4 else line

    cloud = cloud_from_columns(
        columns_from_records(parse_records(map(whole, chain([first], lines)), dtype, station.count))
    )
    cloud.points[are_zeros(cloud.points)] = np.nan
    return placed(cloud, station)


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    lost += ["the normals"] * (cloud.normals is not None)
    with path.open("w", encoding="ascii", newline="\n") as file:
        for scan, station in split(cloud):
            pose = np.eye(4) if station.pose is None else station.pose
            header = [*([size] for size in station.grid or (len(scan), 1)), pose[:3, 3], *pose[:3, :3].T, *pose.T]
            file.writelines(" ".join(map(str, row)) + "\n" for row in header)
            colours, intensities = colour_bytes(scan.fields), scan.fields.get("intensity")
            report_unstored(scan, ["intensity", *COLOURS * (colours is not None)], lost)
            if intensities is not None and not station.grid and largest(intensities) > 1:
                lost.append("the scale of the intensities, which in PTX run from 0 to 1")
                intensities = intensities / largest(intensities)
            for rows in row_blocks(scan.points):
                points = np.where(are_finite(scan.points[rows])[:, None], scan.points[rows], 0)
                columns = [*points.T, np.full(len(points), 0.5) if intensities is None else intensities[rows]]
                columns += [] if colours is None else list(colours[rows, :3].T)
                file.writelines(format_rows({str(at): values for at, values in enumerate(columns)}))
