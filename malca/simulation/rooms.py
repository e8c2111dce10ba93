"""Furnished rooms."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from malca.simulation import furniture
from malca.simulation.shapes import Mesh, box, cylinder, join, place

_WALL = 0.14


class Room(NamedTuple):
    mesh: Mesh
    size: np.ndarray  # (3,); the floor is centred on the origin
    obstacles: np.ndarray  # (K, 2, 3): the low and high corners of the furniture

    def free_spot(
        self, rng: Generator, height: float, near: np.ndarray | None = None, spread: float = 1.0
    ) -> np.ndarray:
        """A place for a sensor, clear of the furniture if the room allows."""
        reach = self.size[:2] / 2 - 0.35
        xy = rng.uniform(-reach, reach, (30, 2)) if near is None else rng.normal(near[:2], spread, (30, 2))
        spots = np.column_stack([xy.clip(-reach, reach), np.full(30, height)])[:, None]
        blocked = ((spots > self.obstacles[:, 0] - 0.3) & (spots < self.obstacles[:, 1] + 0.3)).all(-1).any(-1)
        return spots[blocked.argmin(), 0]


def make_room(rng: Generator, scale: float = 1.0) -> Room:
    """A room of 2.6 to 6.5 m a side, times ``scale``. Some repeat one piece of furniture, as offices and hotels do."""
    u = rng.uniform
    size = np.array([*(u(2.6, 6.5, 2) * scale), u(2.35, 3.1) * scale**0.3])
    fixed = [box((size[0] + 6, size[1] + 6, 0.1), (0, 0, z)) for z in (-0.1, size[2])]
    pieces: list[Mesh] = []
    boxes = np.empty((0, 2, 3))

    def add(piece: Mesh) -> bool:
        nonlocal boxes
        corners = piece.reshape(-1, 3).T.copy()
        bounds = np.array([corners.min(1), corners.max(1)])
        if ((bounds[0] + 0.15 < boxes[:, 1]) & (bounds[1] - 0.15 > boxes[:, 0])).all(-1).any():
            return False
        pieces.append(piece)
        boxes = np.concatenate([boxes, bounds[None]])
        return True

    makers = list(furniture.WALL_PIECES)
    shares = rng.dirichlet(np.array(list(furniture.WALL_PIECES.values())) / 2)
    repeats, gap = u(0, 0.5) * (rng.random() < 0.5), u(0.05, 0.8)
    piece = furniture.cabinet(rng)
    for side in rng.permutation(4):
        length, yaw = size[side % 2], side * np.pi / 2
        to_wall = np.array([0, -size[1 - side % 2] / 2, 0])
        fixed.append(place(place(_wall(rng, length, size[2]), to_wall), yaw=yaw))
        x = -length / 2 + rng.exponential(gap)
        while x < length / 2 - 0.4:
            if rng.random() > repeats:
                piece = makers[rng.choice(len(makers), p=shares)](rng)
            low, high = piece[..., 0].min(), piece[..., 0].max()
            shift = to_wall + np.array([x - low, rng.exponential(0.03), 0])
            added = x + high - low < length / 2 + 0.3 and add(place(place(piece, shift), yaw=yaw))
            x += high - low + rng.exponential(gap) if added else 0.45
    for _ in range(1 + rng.poisson(size[0] * size[1] / 5)):
        if rng.random() > repeats:
            piece = (furniture.table, furniture.table, furniture.seat, furniture.heap, furniture.sofa, furniture.desk)[
                rng.integers(6)
            ](rng)
        for _ in range(3):
            yaw = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.6) * (rng.random() < 0.35)
            if add(place(piece, u(-0.35, 0.35, 3) * size * (1, 1, 0), yaw)):
                break
    for _ in range(rng.poisson(scale**2 / 3)):
        add(cylinder(u(0.1, 0.3), size[2], u(-0.4, 0.4, 3) * size * (1, 1, 0)))
    for _ in range(rng.poisson(scale**2)):
        drop = u(0.06, 0.4)
        fixed.append(
            box(
                (u(0.2, 0.6), u(0.4, size[1]), drop),
                (*(u(-0.5, 0.5, 2) * size[:2]), size[2] - drop),
                rng.integers(2) * np.pi / 2,
            )
        )
    return Room(join(fixed + pieces), size, boxes)


def _wall(rng: Generator, length: float, height: float) -> Mesh:
    """Along x, facing +y, with doors, windows, piers and things hung on it."""
    u = rng.uniform
    parts, start = [], -length / 2 - _WALL
    skirting, trim = u(0.06, 0.15), u(0, 0.04)

    def solid(low: float, high: float, bottom: float, top: float) -> None:
        parts.append(box((high - low, _WALL, top - bottom), ((low + high) / 2, -_WALL / 2, bottom)))
        if not bottom:
            parts.append(box((high - low, trim, skirting), ((low + high) / 2, 0, 0)))

    while (left := start + 0.25 + rng.exponential(3.0)) + (width := u(0.75, 1.5)) < length / 2:
        is_door = rng.random() < 0.55
        sill, lintel, middle = 0.0 if is_door else u(0.6, 1.1), u(2, 2.2), left + width / 2
        solid(start, left, 0, height)
        solid(left, left + width, lintel, height)
        parts += [box((0.08, 2 * trim, lintel - sill), (x, 0, sill)) for x in (left, left + width)]
        if is_door:
            leaf = join([box((width, 0.04, lintel), (width / 2, 0, 0)), box((0.12, 0.16, 0.03), (width - 0.12, 0, 1))])
            parts.append(place(leaf, (left, -u(0.02, 0.1), 0), u(-2, 2) * (rng.random() < 0.5)))
            parts.append(box((4, 0.1, height), (middle, -u(1, 2.5), 0)))
        else:
            solid(left, left + width, 0, sill)
            parts.append(box((width + 0.1, u(0.05, 0.3), 0.04), (middle, 0, sill)))
            parts.append(box((width if rng.random() < 0.5 else 0.06, 0.04, lintel - sill), (middle, -0.12, sill)))
        start = left + width
    solid(start, length / 2 + _WALL, 0, height)
    for x in u(-0.55, 0.55, rng.poisson(length / 7)) * length:
        parts.append(box((u(0.25, 1.4), u(0.15, 1.2), height), (x, 0, 0)))
    parts += [
        place(furniture.hanging(rng), (x, 0, 0)) for x in u(-0.45, 0.45, rng.poisson(length * u(0, 0.7))) * length
    ]
    return join(parts)
