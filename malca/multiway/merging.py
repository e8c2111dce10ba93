"""Writing the scans of a site as one cloud, with one of them in memory at a time."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike

import numpy as np

from malca.io import DataLossWarning, PointCloud, write_parts
from malca.io.blocks import row_blocks
from malca.io.cloud import are_finite, are_zeros, zeros_are_missing
from malca.io.columns import add_column
from malca.multiway.result import SiteRegistration

# Odd and random: two cubes of one site share a key with a chance of about 1 in 10**19.
_HASH = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def write_merged(
    path: str | PathLike[str],
    result: SiteRegistration,
    readers: Iterable[Callable[[], PointCloud]],
    spacing: float | None = None,
) -> None:
    """Each point keeps its fields and gains its ``scan``, and its ``group`` if there are several.

    With a ``spacing``, each cube of that side keeps the first real point that falls into it.
    """
    grids = [_Grid(spacing) for _ in range(result.groups.max() + 1)] if spacing else None
    lost: dict[str, None] = {}

    def part(scan: int, read: Callable[[], PointCloud]) -> PointCloud:
        cloud, group = result.align(scan, read()), result.groups[scan]
        lost.update(dict.fromkeys([*cloud.metadata.get("extras", {}).values(), *["faces"] * (cloud.faces is not None)]))
        cloud = _take(cloud, grids[group].claim(cloud)) if grids else cloud
        fields = dict(cloud.fields)
        for name, value in [("scan", scan)] + [("group", group)] * (not result.success):
            add_column(fields, name, np.full(len(cloud), value, np.uint16 if len(result.groups) < 2**16 else np.uint32))
        return replace(cloud, fields=fields)

    write_parts(path, (part(*entry) for entry in enumerate(readers)), frame=result.frames[int(result.groups.argmin())])
    if lost:
        warnings.warn(f"{path}: a merged cloud does not keep {'; '.join(lost)}", DataLossWarning, stacklevel=2)


class _Grid:
    def __init__(self, spacing: float) -> None:
        self._spacing, self._taken = spacing, np.empty(0, np.uint64)

    def claim(self, cloud: PointCloud) -> np.ndarray:
        """The rising rows of the first point in each cube that was still empty."""
        keys, real, has_zeros = np.empty(len(cloud), np.uint64), np.empty(len(cloud), bool), zeros_are_missing(cloud)
        for block in row_blocks(cloud.points):
            points = cloud.points[block]
            real[block] = are_finite(points) & ~(are_zeros(points) & has_zeros)
            cubes = np.floor(np.where(real[block, None], points, 0) / self._spacing).clip(-(2.0**62), 2.0**62)
            keys[block] = cubes.astype(np.int64).view(np.uint64) @ _HASH
        keys, firsts = np.unique(keys[real], return_index=True)
        places = self._taken.searchsorted(keys)
        new = self._taken.searchsorted(keys, "right") == places
        self._taken = np.insert(self._taken, places[new], keys[new])
        return np.sort(np.flatnonzero(real)[firsts[new]])


def _take(cloud: PointCloud, rows: np.ndarray) -> PointCloud:
    return replace(
        cloud,
        points=cloud.points[rows],
        normals=None if cloud.normals is None else cloud.normals[rows],
        fields={name: values[rows] for name, values in cloud.fields.items()},
        faces=None,
    )
