"""Matching one whole group with another. Groups overlap by more than any two of their scans, which may look unalike."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from malca.geometry.transforms import rotate, transform
from malca.matching.hypotheses import MatchSet, distinct_poses, propose_poses
from malca.multiway.stations import Model, Station, shift
from malca.nn.blockwise import log_partitions
from malca.ops.sums import sum_by_label
from malca.ops.voxels import voxel_pool

Placed = list[tuple[Station, np.ndarray]]  # with their poses in their group

_SEEDS, _KEPT, _APART = 500, 8, 5.0


def match_groups(model: Model, source: Placed, target: Placed) -> np.ndarray:
    """Distinct, unverified poses ``(H, 4, 4)`` from the source group's frame to the target's."""
    voxel = max(float(np.median([station.voxel for station, _ in group])) for group in (source, target))
    (own, own_vectors, own_center), (other, other_vectors, other_center) = (
        _merge(model, group, voxel) for group in (source, target)
    )
    by_row, by_column = log_partitions(own_vectors, other_vectors)
    rows = model.encoder.network.matcher.pick(own_vectors, other_vectors, -by_row, -by_column)[0]
    signed = all(station.encoded.viewpoint is not None for station, _ in source + target)
    matches = MatchSet(own[rows[:, 0]], other[rows[:, 1]], torch.linspace(1.5, 0.5, len(rows)).to(own), signed)
    poses, support = propose_poses(matches, _SEEDS)
    motions = poses[distinct_poses(poses, support, own[:, :3], _KEPT, _APART)].double().numpy(force=True)
    motions[:, :3, 3] *= voxel
    return shift(other_center) @ motions @ shift(-own_center)


def _merge(model: Model, group: Placed, voxel: float) -> tuple[Tensor, Tensor, np.ndarray]:
    """Places and normals ``(N, 6)`` in voxels about a centre, the mean of the scans' vectors there, and that centre."""
    network, center, tables = model.encoder.network, np.mean([pose[:3, 3] for _, pose in group], 0), []
    for station, pose in group:
        level, encodings = station.encoded.level, [station.encoded.encoding]
        features = network.interact(encodings, encodings, mca=False)[0][0]
        vectors = network.matcher.embed(features[None], level.points[None])[0]
        motion = level.points.new_tensor(shift(-center) @ pose)
        normals = level.normals if station.encoded.viewpoint is None else level.normals * level.facing[:, None]
        tables.append(
            torch.cat([transform(motion, level.points * station.voxel) / voxel, rotate(motion, normals), vectors], 1)
        )
    table = torch.cat(tables)
    cells = voxel_pool(table[:, :3], 2.0**network.level)[1].long()
    counts = cells.bincount()
    means = sum_by_label(table, cells, len(counts)) / counts[:, None]
    return means[:, :6], F.normalize(means[:, 6:], dim=1) * table[:, 6:].norm(dim=1).mean(), center
