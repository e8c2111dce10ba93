"""A site of any size: an open-plan floor, scanned from a grid of stations."""

import math
from itertools import product

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from malca.geometry.mesh import Mesh as Surface
from malca.simulation import furniture
from malca.simulation.posed import PosedScan
from malca.simulation.raycast import cast_rays
from malca.simulation.scenes import UNSEEN_STREAM
from malca.simulation.sensors import Scanner
from malca.simulation.shapes import Mesh, box, cylinder, join, place

_BAY, _RANGE = 3.0, 5.5  # metres: between stations, and of the scanner
_MARGIN = math.ceil(_RANGE / _BAY)  # bays
_PIECES = 3


def simulate_site(seed: int, count: int, *, columns: int | None = None, rings: int = 110) -> list[PosedScan]:
    """``count`` levelled laser scans, row by row, each of which overlaps only its neighbours.

    The stations fill a square unless the number of ``columns`` is given. Training draws from other random streams.
    """
    rng, columns = np.random.default_rng([seed, UNSEEN_STREAM]), columns or math.ceil(math.sqrt(count))
    bays = _bays(rng, columns, (count - 1) // columns + 1)
    return [_scan(rng, bays, x, y, rings) for y, x in (divmod(station, columns) for station in range(count))]


def simulate_map(seed: int, side: int, count: int, spacing: float = 0.07) -> tuple[np.ndarray, list[PosedScan]]:
    """A map ``(N, 3)`` of a floor of ``side`` bays each way, and ``count`` scans within it."""
    rng, inner = np.random.default_rng([seed, UNSEEN_STREAM]), side - 2 * _MARGIN
    bays = _bays(rng, inner, inner)
    parts = [_seen_in(rng, bay, _BAY * np.array([x, y, 0]), spacing) for (x, y), bay in bays.items()]
    return np.concatenate(parts), [_scan(rng, bays, x, y, 110) for x, y in rng.integers(inner, size=(count, 2))]


def _seen_in(rng: Generator, bay: Mesh, middle: np.ndarray, spacing: float) -> np.ndarray:
    """Even samples of what can be seen of a bay from the four stations about its furniture."""
    mesh = Surface(torch.from_numpy(bay.reshape(-1, 3)), torch.arange(3 * len(bay)).view(-1, 3))
    hidden, seen = mesh.sample(int(mesh.area_normals().norm(dim=1).sum() / 2 / spacing**2))[0].numpy(), []
    hidden = hidden[hidden[:, 2] > -1e-3]
    for eye in middle + np.array(list(product((0, _BAY), (0, _BAY), (1.6,)))):
        ranges = np.linalg.norm(hidden - eye, axis=1)
        visible = cast_rays(bay, eye, (hidden - eye) / ranges[:, None])[0] > ranges - 1e-3
        seen.append(hidden[visible])
        hidden = hidden[~visible]
    return rng.normal(np.concatenate(seen), 0.002).astype(np.float32)


def _bays(rng: Generator, columns: int, rows: int) -> dict[tuple[int, int], Mesh]:
    places = product(range(-_MARGIN, columns + _MARGIN), range(-_MARGIN, rows + _MARGIN))
    return {(x, y): place(_bay(rng), (x * _BAY, y * _BAY, 0)) for x, y in places}


def _scan(rng: Generator, bays: dict[tuple[int, int], Mesh], x: int, y: int, rings: int) -> PosedScan:
    seen = [bays[x + i, y + j] for i, j in product(range(-_MARGIN, _MARGIN + 1), repeat=2)]
    eye = np.array([x * _BAY, y * _BAY, 1.6]) + rng.uniform(-0.2, 0.2, 3)
    points = Scanner(rng, join(seen)).sweep(eye, -1.0, 0.5, rings, 3 * rings, _RANGE, 0.002)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix(), eye
    return PosedScan(points, np.eye(4), eye).reframed(pose)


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
