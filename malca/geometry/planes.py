"""The main planes of a scan. They reach beyond an overlap, so they can speak where that is too small to."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from malca.geometry.motions import add_equation, add_pull
from malca.geometry.scale import sample_rows, spread_rows
from malca.ops.jit import as_array, kernel
from malca.ops.scan_kernels import fast_exp
from malca.ops.vectors import direction, inner, read, rows_of, turned, vector, write

_F = np.float32
_POINTS, _SEEDS, _DIRECTIONS = 800, 96, 8
_SPREAD, _DISTINCT, _ALIGNED = map(math.radians, (6, 18, 5))  # of a plane's normals; of two planes; of two scans'
_NEARLY = math.radians(16)  # planes that miss being parallel or square by this much count a quarter
_OUTLYING = 0.02  # the share of a scan that may lie behind its own wall
_THICKNESS, _MARGIN, _BEND = 2.5, 2.0, 0.05  # voxels; voxels; voxels for each one from the scan's centre


class MainPlanes(NamedTuple):
    """The directions that most of a scan's surface shares, and the floors and walls that bound it."""

    directions: np.ndarray  # (M, 3), unit normals of either sign
    shares: np.ndarray  # (M,), of the surface
    bounds: np.ndarray  # (2M,), how far the scan reaches along each direction, and then against each
    walls: np.ndarray  # (2M,), the share of the surface that lies at each bound and faces inward

    @classmethod
    def of(cls, points: Tensor, normals: Tensor, facing: Tensor) -> "MainPlanes":
        """Of ``points`` ``(N, 3)`` in voxels about their centre, with a level's ``normals`` and ``facing``."""
        table = as_array(sample_rows(torch.cat([points, normals, facing[:, None]], 1), _POINTS).T)
        squares = np.square(table[3:6]).sum(0)
        flatness, units = np.square(squares * squares) / len(squares), table[3:6] / np.sqrt(squares.clip(1e-24))
        directions, shares = _modes(units, flatness)
        outward = np.concatenate([directions, -directions])
        heights, cosines = outward @ table[:3], outward @ units
        bounds = np.sort(heights)[:, -1 - int(_OUTLYING * len(squares))].copy()
        at_bound = (heights > bounds[:, None] - _THICKNESS) & (abs(cosines) > math.cos(_DISTINCT))
        walls = (at_bound * (1 - cosines * table[6]).clip(0)) @ flatness / 2
        return cls(directions, shares, bounds, walls * np.tile(shares > 0, 2))

    @property
    def weights(self) -> np.ndarray:
        """``(M,)``. Roots, so that a floor does not drown the walls, which alone tell the heading."""
        return np.sqrt(self.shares / (self.shares.sum() + 1e-6))

    def alignment(self, poses: Tensor, other: "MainPlanes") -> Tensor:
        """``(2, H)``: how much of this scan, under the ``poses``, is parallel to the other's planes, and square."""
        ends = self.directions, self.weights, other.directions, other.weights
        return torch.from_numpy(_align(as_array(poses, torch.float64), *ends)).to(poses)

    def squaring(self, poses: np.ndarray, other: "MainPlanes") -> np.ndarray:
        """The systems ``(H, 8, 8)`` of the small turns that make the planes that are nearly parallel or square to the
        other's exactly so."""
        systems = _square(poses, self.directions, self.shares, other.directions, other.shares)
        systems[:, 3:] = systems[..., 3:7] = 0  # a normal only turns
        return systems

    def behind_walls(self, points: np.ndarray) -> np.ndarray:
        """``(H,)``: the share of ``points`` ``(H, N, 3)`` behind each wall, summed by how large the wall is."""
        return _behind(points, np.concatenate([self.directions, -self.directions]), self.bounds, np.sqrt(self.walls))


def _modes(normals: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of ``normals`` ``(3, N)``. A direction close to a stronger one keeps no share."""
    seeds = normals.T[spread_rows(len(weights), _SEEDS).numpy()]
    shares = _shift_to_means(seeds, normals, weights)
    order = np.argsort(-shares, kind="stable")
    seeds = seeds[order]
    shares = shares[order] * ~np.tril(abs(seeds @ seeds.T) > math.cos(_DISTINCT), -1).any(1)
    rows = np.argsort(-shares, kind="stable")[:_DIRECTIONS]
    return seeds[rows], shares[rows]


@kernel
def _shift_to_means(seeds: np.ndarray, normals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Moves the ``seeds`` ``(S, 3)``, and returns the share of the surface that is a plane along each."""
    shares, sharpness = np.empty(len(seeds), _F), _F(1 / (2 * _SPREAD) ** 2)
    for seed in range(len(seeds)):
        for _ in range(3):
            a, b, c = seeds[seed, 0], seeds[seed, 1], seeds[seed, 2]
            x = y = z = share = _F(0)
            for i in range(len(weights)):
                cosine = a * normals[0, i] + b * normals[1, i] + c * normals[2, i]
                wider = fast_exp(min(abs(cosine) - _F(1), _F(0)) * sharpness)
                root = max(wider * wider, _F(3e-7))  # a smaller one's square is denormal, and slow
                vote = root * root * weights[i]
                # A pipe or a ball has twice the normals in a cone twice as wide, or more. A plane has no more.
                share += vote + vote - wider * weights[i]
                vote = vote if cosine > 0 else -vote
                x, y, z = x + vote * normals[0, i], y + vote * normals[1, i], z + vote * normals[2, i]
            write(seeds, seed, 0, direction(vector(x, y, z)))
            shares[seed] = max(share, _F(0))
    return shares


@kernel
def _align(
    poses: np.ndarray, own: np.ndarray, weights: np.ndarray, other: np.ndarray, other_weights: np.ndarray
) -> np.ndarray:
    sums = np.zeros((2, len(poses)))
    for h in range(len(poses)):
        pose = rows_of(poses[h])
        for i in range(len(own)):
            normal = turned(pose, read(own, i, 0))
            for j in range(len(other)):
                weight = weights[i] * other_weights[j]
                if weight > 0:
                    cosine = min(abs(inner(normal, read(other, j, 0))), 1.0)
                    sums[0, h] += weight * fast_exp(_F((cosine - 1) / _ALIGNED**2))
                    sums[1, h] += weight * fast_exp(_F(cosine * cosine / (-2 * _ALIGNED**2)))
    return sums


@kernel
def _square(
    poses: np.ndarray, own: np.ndarray, shares: np.ndarray, other: np.ndarray, other_shares: np.ndarray
) -> np.ndarray:
    systems = np.zeros((len(poses), 8, 8))
    for h in range(len(poses)):
        pose, system = rows_of(poses[h]), systems[h]
        for i in range(len(own)):
            normal = direction(turned(pose, read(own, i, 0)))
            for j in range(len(other)):
                weight = math.sqrt(shares[i] * other_shares[j])
                if weight > 0:
                    partner = read(other, j, 0)
                    cosine = inner(normal, partner)
                    parallel, square = 1 + (1 - cosine * cosine) / _NEARLY**2, 1 + cosine * cosine / _NEARLY**2
                    add_pull(system, normal, cosine * partner, weight / (parallel * parallel))
                    add_equation(system, normal, partner, -cosine, weight / (square * square))
    return systems


@kernel
def _behind(points: np.ndarray, outward: np.ndarray, bounds: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(points))
    for h in range(len(points)):
        places, total = points[h], 0.0
        for i in range(len(places)):
            place = read(places, i, 0)
            slack = _MARGIN + _BEND * math.sqrt(inner(place, place))
            for wall in range(len(sizes)):
                if sizes[wall]:
                    total += sizes[wall] * (inner(place, read(outward, wall, 0)) > bounds[wall] + slack)
        sums[h] = total / len(places)
    return sums
