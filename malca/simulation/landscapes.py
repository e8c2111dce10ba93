"""Terrain with woods and buildings, as an aircraft or a scanner among the trees sees it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.interpolate import RegularGridInterpolator

from malca.simulation.shapes import Mesh, blob, box, cylinder, foliage, join, lathe, place, surface, waves

_LEAVES = 90_000  # in all: the trees of a large wood get fewer and larger ones
_TREE_SHAPES = 8


class Landscape(NamedTuple):
    solid: Mesh  # ground, trunks, rocks and buildings
    leaves: Mesh
    height: Callable[[np.ndarray], np.ndarray]  # of the ground at places (N, 2)


def make_landscape(rng: Generator, side: float, wooded: bool) -> Landscape:
    """A square of this ``side`` about the origin."""
    u, axis = rng.uniform, np.linspace(-side / 2, side / 2, 90)
    places = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1)
    slope, roughness = np.exp(u(-4.5, -2.8)), u(0.7, 1.2)
    ground = sum(slope * side * share**roughness * waves(rng, places, side * share, 8) for share in (1, 0.3, 0.1, 0.04))
    height = RegularGridInterpolator((axis, axis), ground, bounds_error=False, fill_value=None)

    def spots(count: int) -> np.ndarray:
        xy = u(-side / 2, side / 2, (count, 2))
        return np.column_stack([xy, height(xy)])

    tallest = u(8, 32)
    stems = spots(min(2500, int(side**2 * u(5, 26) / tallest**2 * (1 if wooded else u(0, 0.4)))))
    stems = stems[waves(rng, stems[:, :2], u(0.15, 0.6) * side) < u(0, 2.5)]  # clearings
    conifers, leaf_count = rng.random(), int(np.clip(_LEAVES / (len(stems) + 1), 30, 500))
    shapes = [_tree(rng, tallest, rng.random() < conifers, leaf_count) for _ in range(_TREE_SHAPES)]
    stand = 1 + 0.2 * waves(rng, stems[:, :2], 0.4 * side).clip(-2, 2)
    solid, leaves = [surface(np.dstack([places, ground]))], []
    for at, size in zip(stems, stand * u(0.4, 1, len(stems)), strict=True):
        (trunk, crown), yaw, lean = shapes[rng.integers(_TREE_SHAPES)], u(0, 6.3), rng.normal(0, 0.04)
        leaves.append(place(crown * size, at, yaw, lean))
        if side < 100:
            solid.append(place(trunk * size, at, yaw, lean))
    solid += [blob(rng, u(0.5, 3, 3), 2.5, 0.1, 4) + at - (0, 0, 0.4) for at in spots(int(u(0, 40)))]
    if side > 60 and rng.random() < (0.15 if wooded else 0.6):
        street = u(0, 6.3)
        solid += [place(_house(rng), at, rng.normal(street, 0.2)) for at in spots(int(u(0, 1e-3) * side**2) + 1)]
    return Landscape(join(solid), join(leaves), height)


def _tree(rng: Generator, height: float, conifer: bool, leaf_count: int) -> tuple[Mesh, Mesh]:
    u = rng.uniform
    depth, width = u(0.4, 0.75) * height, (u(0.22, 0.4) if conifer else u(0.35, 0.65)) * height
    crown = foliage(rng, (width, width, depth), u(1.2, 2.2) * width / leaf_count**0.5, leaf_count)
    if conifer:
        crown[..., :2] *= (1.7 * (1.03 - crown[..., 2:].mean(1, keepdims=True) / depth)).clip(0.1, 1.3)
    return cylinder(u(0.007, 0.018) * height, 0.8 * height + 1, (0, 0, -1)), place(crown, (0, 0, height - depth))


def _house(rng: Generator) -> Mesh:
    u = rng.uniform
    width, depth, height = u(7, 25), u(6, 14), u(3, 12)
    roof = lathe((0.75, u(0, 0.6)), (0, u(0.2, 4)), 4) * (width, depth, 1)
    return join([box((width, depth, height + 3), (0, 0, -3)), place(roof, (0, 0, height))])
