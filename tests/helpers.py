import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation


def pose(rotvec=(0, 0, 0), shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(rotvec).as_matrix(), shift
    return matrix


def move(matrix, points):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def misplacement(estimate, truth, points):
    """The mean distance between where two poses put the points."""
    return np.linalg.norm(move(estimate, points) - move(truth, points), axis=1).mean()


def scatter_padding(clouds, length, filler):
    """Spread each tuple of per-point tensors over ``length`` rows, in order, with ``filler`` between them."""
    mask = torch.zeros(len(clouds), length, dtype=torch.bool)
    for row, cloud in zip(mask, clouds, strict=True):
        row[torch.randperm(length)[: len(cloud[0])]] = True
    padded = []
    for parts in zip(*clouds, strict=True):
        padded.append(torch.full((*mask.shape, parts[0].shape[1]), filler))
        padded[-1][mask] = torch.cat(parts)
    return *padded, mask


def random_clouds(lengths, width):
    return [(torch.randn(length, width), torch.rand(length, 3)) for length in lengths]


def unpadded_matches(matches, item, source_mask, target_mask):
    """One pair's matches as a dict from rows among its real points to scores."""
    places = source_mask[item].cumsum(0) - 1, target_mask[item].cumsum(0) - 1
    real = matches.mask[item]
    found = zip(matches.indices[item][real].tolist(), matches.scores[item][real].tolist(), strict=True)
    return {(int(places[0][i]), int(places[1][j])): score for (i, j), score in found}


def match_dict(matches):
    return dict(zip(map(tuple, matches.indices[0].tolist()), matches.scores[0].tolist(), strict=True))


class Registered(torch.utils.data.Dataset):
    """One pose, computed in whichever process asks for it."""

    def __init__(self, registrar, pair):
        self.registrar, self.pair = registrar, pair

    def __len__(self):
        return 1

    def __getitem__(self, _):
        return self.registrar.register(*self.pair).transform


def write_log(path, matrices):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [[[*pair, 60], *matrix.tolist()] for pair, matrix in matrices.items()]
    path.write_text("".join("\t".join(map(str, line)) + "\t\n" for record in rows for line in record))


def sheet(count, seed=0):
    """A unit square with a few bumps."""
    x, y = np.random.default_rng(seed).uniform(-0.5, 0.5, (2, count))
    bumps = ((0.2, 0.25, 0.08, 0.1), (-0.3, 0.1, -0.05, 0.07), (0.0, -0.3, 0.05, 0.12), (0.35, -0.15, -0.04, 0.06))
    return np.column_stack([x, y, sum(h * np.exp(-((x - a) ** 2 + (y - b) ** 2) / r**2) for a, b, h, r in bumps)])


def bend(points, radius):
    """Rolls the plane z = 0 onto a cylinder, without stretching it."""
    x, y, z = points.T
    return np.column_stack([np.sin(x / radius) * (radius - z), y, radius - np.cos(x / radius) * (radius - z)])


def mean_gap(points, others):
    return np.linalg.norm(points - others, axis=1).mean()


def write_deforming_pair(path, source, target, truth):
    path.parent.mkdir(parents=True, exist_ok=True)
    gaps, nearest = KDTree(target).query(truth)
    links = np.column_stack([np.arange(len(source)), nearest])[gaps < 0.015]
    np.savez(
        path,
        s_pc=source,
        t_pc=target,
        s2t_flow=truth - source,
        rot=np.eye(3),
        trans=np.zeros((3, 1)),
        correspondences=links,
    )


def need(name):
    """Skips without the package, except where it is promised."""
    spec = find_spec(name)
    if spec is None:
        (pytest.fail if os.environ.get("MALCA_REQUIRE_ALL") else pytest.skip)(f"{name} is not installed")
    return spec
