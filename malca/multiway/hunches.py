"""Matching one whole group with another. Groups overlap by more than any two of their scans, which may look unalike."""

import numpy as np
import torch
import torch.nn.functional as F

from malca.geometry.transforms import rotate, transform
from malca.multiway.described import Described, describe, guess_poses
from malca.multiway.stations import Model, Station, shift
from malca.ops.sums import sum_by_label
from malca.ops.voxels import voxel_pool

Placed = list[tuple[Station, np.ndarray]]  # with their poses in their group

_SEEDS, _KEPT = 500, 8


def match_groups(model: Model, source: Placed, target: Placed) -> np.ndarray:
    """Distinct, unverified poses ``(H, 4, 4)`` from the source group's frame to the target's."""
    voxel = max(float(np.median([station.voxel for station, _ in group])) for group in (source, target))
    (own, own_center), (other, other_center) = (_merge(model, group, voxel) for group in (source, target))
    signed = all(station.encoded.viewpoint is not None for station, _ in source + target)
    motions = guess_poses(model.encoder.network, own, other, signed, _SEEDS, _KEPT)[0].double().numpy(force=True)
    motions[:, :3, 3] *= voxel
    return shift(other_center) @ motions @ shift(-own_center)


def _merge(model: Model, group: Placed, voxel: float) -> tuple[Described, np.ndarray]:
    """The mean of the scans in each cell, in voxels about a centre; and that centre."""
    network, center, tables = model.encoder.network, np.mean([pose[:3, 3] for _, pose in group], 0), []
    for station, pose in group:
        ends, vectors = describe(network, station.encoded)
        motion = ends.new_tensor(shift(-center) @ pose)
        places = transform(motion, ends[:, :3] * station.voxel) / voxel
        tables.append(torch.cat([places, rotate(motion, ends[:, 3:]), vectors], 1))
    table = torch.cat(tables)
    cells = voxel_pool(table[:, :3], 2.0**network.level)[1].long()
    counts = cells.bincount()
    means = sum_by_label(table, cells, len(counts)) / counts[:, None]
    return Described(means[:, :6], F.normalize(means[:, 6:], dim=1) * table[:, 6:].norm(dim=1).mean()), center
