"""Streets, squares, parks and woods. The strip along the x axis is kept clear for the sensors."""

import numpy as np
from numpy.random import Generator

from malca.simulation import furniture
from malca.simulation.shapes import Mesh, blob, box, cylinder, foliage, join, lathe, place, sheet

_REACH = 70.0


def make_outdoors(rng: Generator) -> Mesh:
    u = rng.uniform
    urban, half_width = rng.random() < 0.7, u(3, 10)
    parts = [sheet(rng, 3 * _REACH, 3 * _REACH, u(0, 0.15 if urban else 0.4), u(12, 50), 40)]

    def beside(least: float, most: float) -> tuple[float, float, float]:
        return u(-_REACH, _REACH) * u(0.4, 1), rng.choice([-1, 1]) * u(least, most), 0.0

    for yaw in (0, np.pi):
        x, setback, gaps = -_REACH, u(1, 15), u(1, 15) if urban else 80
        while (x := x + rng.exponential(gaps)) < _REACH:
            width = u(6, 35)
            at = (x + width / 2, -half_width - u(0.3, 1) * setback, -0.5)
            parts.append(place(place(_building(rng, width), at, rng.normal(0, 0.4) * (rng.random() < 0.3)), yaw=yaw))
            x += width
        if urban:
            parts.append(place(box((2 * _REACH, u(1.5, 4), 0.15), (0, half_width + 1, 0)), yaw=yaw))
    parts += [
        place(_tree(rng), beside(half_width if urban else 2, 35)) for _ in range(int(u(0, 45) if urban else u(40, 130)))
    ]
    for _ in range(int(u(0, 25) * urban)):
        parts.append(
            place(
                _car(rng),
                beside(max(2.5, half_width - 2), half_width + 3),
                rng.normal(0, 0.1) + (rng.random() < 0.2) * np.pi / 2,
            )
        )
    for _ in range(int(u(10, 60))):
        parts.append(place(_street_thing(rng), beside(half_width, half_width + 14), rng.normal(0, 0.5)))
    return join(parts)


def _building(rng: Generator, width: float) -> Mesh:
    """Its front is on y = 0 and faces +y."""
    u = rng.uniform
    depth, storey, floors, relief = u(6, 20), u(2.8, 4), rng.integers(1, 6), u(0.1, 0.5)
    height = storey * floors + 0.5
    parts = [box((width, depth, height), (0, -depth / 2, 0))]
    pier = box((u(0.4, 2), 2 * relief, height))
    parts += [place(pier, (x, 0, 0)) for x in np.linspace(-width / 2, width / 2, 2 + int(width / u(2.5, 8)))]
    band = box((width, 2 * relief, u(0.3, 1.6)))
    parts += [place(band, (0, 0, floor * storey)) for floor in range(floors + 1)]
    for x in u(-0.5, 0.5, rng.poisson(2)) * width:
        parts.append(box((u(2, 9), u(1.5, 9), u(0.1, 1) * height), (x, 0, storey * (rng.random() < 0.3))))
    if rng.random() < 0.4:
        parts.append(place(lathe((0.75, u(0, 0.4)), (0, u(2, 4)), 4) * (width, depth, 1), (0, -depth / 2, height)))
    return join(parts)


def _tree(rng: Generator) -> Mesh:
    u = rng.uniform
    trunk, crown = u(1.5, 5), u(2, 8)
    parts = [cylinder(u(0.08, 0.4), trunk + crown / 2 + 1, (0, 0, -1), u(0, 6.3), u(0, 0.1))]
    parts += [cylinder(0.06, crown * 0.6, (0, 0, trunk * u(0.7, 1.2)), u(0, 6.3), u(0.3, 1.1)) for _ in range(4)]
    return join(
        [*parts, place(foliage(rng, (crown, crown, crown * u(0.7, 1.6)), crown / 11, int(u(30, 450))), (0, 0, trunk))]
    )


def _car(rng: Generator) -> Mesh:
    u = rng.uniform
    length, height = u(3.8, 5.5), u(0.7, 1.2)
    body = place(blob(rng, (length, 1.8, height), 6, rings=6), (0, 0, 0.2))
    return join([body, place(blob(rng, (length * u(0.5, 0.8), 1.6, u(1, 1.6)), 4, rings=6), (-0.3, 0, height - 0.3))])


def _street_thing(rng: Generator) -> Mesh:
    u, kind = rng.uniform, rng.random()
    if kind < 0.3:
        height = u(2.5, 8)
        return join([cylinder(u(0.05, 0.15), height), box((u(0.2, 1.2), 0.2, u(0.2, 0.9)), (0.2, 0, height - 0.5))])
    if kind < 0.55:
        return place(blob(rng, (u(1, 6), u(1, 3), u(1.2, 3.5)), u(2, 4), 0.12), (0, 0, -0.5))
    if kind < 0.75:
        return box((u(3, 20), u(0.15, 0.6), u(0.9, 2.8)), (0, 0, -0.4))
    return furniture.table(rng) if kind < 0.8 else furniture.trinket(rng, u(0.8, 2.5))
