"""A site of any size: an open-plan floor, scanned from a grid of stations."""

import math

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from malca.simulation import furniture
from malca.simulation.posed import PosedScan
from malca.simulation.sensors import Scanner
from malca.simulation.shapes import Mesh, box, cylinder, join, place
from malca.simulation.surveys import UNSEEN_STREAM

_BAY, _RANGE = 3.0, 5.5  # metres: between stations, and of the scanner
_PIECES = 3


def simulate_site(seed: int, count: int, *, columns: int | None = None, rings: int = 110) -> list[PosedScan]:
    """``count`` levelled laser scans, row by row, each of which overlaps only its neighbours.

    The stations fill a square unless the number of ``columns`` is given. Training draws from other random streams.
    """
    rng, columns = np.random.default_rng([seed, UNSEEN_STREAM]), columns or math.ceil(math.sqrt(count))
    margin = math.ceil(_RANGE / _BAY)
    bays = {
        (x, y): place(_bay(rng), (x * _BAY, y * _BAY, 0))
        for x in range(-margin, columns + margin)
        for y in range(-margin, (count - 1) // columns + 1 + margin)
    }
    scans = []
    for y, x in (divmod(station, columns) for station in range(count)):
        seen = [bays[x + i, y + j] for i in range(-margin, margin + 1) for j in range(-margin, margin + 1)]
        eye = np.array([x * _BAY, y * _BAY, 1.6]) + rng.uniform(-0.2, 0.2, 3)
        points = Scanner(rng, join(seen)).sweep(eye, -1.0, 0.5, rings, 3 * rings, _RANGE, 0.002)
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix(), eye
        scans.append(PosedScan(points, np.eye(4), eye).reframed(pose))
    return scans


def _bay(rng: Generator) -> Mesh:
    """Its floor is centred on the station, and its furniture stands about one corner."""
    u, makers = rng.uniform, list(furniture.WALL_PIECES)
    parts = [box((_BAY, _BAY, 0.1), (0, 0, -0.1))]
    for _ in range(_PIECES):
        piece = makers[rng.integers(len(makers))](rng)
        piece = piece - (*piece.reshape(-1, 3).mean(0)[:2], 0)
        parts.append(place(piece, (*(_BAY / 2 + u(-0.7, 0.7, 2)), 0), u(0, 2 * np.pi)))
    if u() < 0.3:
        parts.append(cylinder(u(0.1, 0.3), 3, (_BAY / 2, u(-1, 1), 0)))
    return join(parts)
