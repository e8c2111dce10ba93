"""Furniture. A piece that goes against a wall has its back on y = 0, faces +y, and is centred on x = 0."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from malca.simulation.shapes import Mesh, blob, box, cylinder, foliage, join, lathe, place, sheet, surface, waves

_SIDES = (-1, 1)


def trinket(rng: Generator, size: float) -> Mesh:
    """A loose thing about ``size`` across: a box, a pile of books, a vessel, a bag, a lamp or a plant."""
    u, kind = rng.uniform, rng.random()
    extent = size * u(0.4, 1.3, 3)
    if kind < 0.3:
        return box(extent)
    if kind < 0.42:
        thickness = u(0.02, 0.06)
        return join(
            [box((*extent[:2], thickness), (0, 0, i * thickness), u(-0.3, 0.3)) for i in range(rng.integers(1, 5))]
        )
    if kind < 0.62:
        return lathe(size * u(0.2, 0.5) * u(0.6, 1, 3), size * u(0.5, 1.5) * np.array([0, u(0.3, 0.8), 1]), 10)
    if kind < 0.87:
        return blob(rng, extent, u(2, 5), u(0.02, 0.15), 6)
    if kind < 0.94:
        radii = size * np.array([0.25, 0.06, 0.06, u(0.4, 0.6), u(0.2, 0.45)])
        return lathe(radii, size * u(1.2, 2) * np.array([0, 0.1, 0.55, 0.55, 1]), 10)
    leaves = foliage(rng, (1.4 * size, 1.4 * size, u(1, 2.5) * size), size / 4, 80)
    return join([cylinder(size / 4, size / 2), place(leaves, (0, 0, size / 2))])


def clutter(rng: Generator, width: float, depth: float, at: tuple[float, float, float], size: float = 0.22) -> Mesh:
    """Trinkets on a level rectangle."""
    count = rng.poisson(width * depth * rng.uniform(0, 1) * 0.45 / size**2)
    spots = at + rng.uniform(-0.42, 0.42, (count, 3)) * (width, depth, 0)
    return join([place(trinket(rng, size * rng.lognormal(0, 0.35)), spot, rng.normal(0, 0.6)) for spot in spots])


def _legs(width: float, depth: float, height: float, thickness: float) -> Mesh:
    leg = box((thickness, thickness, height))
    return join(
        [place(leg, (x * (width - thickness) / 2, y * (depth - thickness) / 2, 0)) for x in _SIDES for y in _SIDES]
    )


def chair(rng: Generator) -> Mesh:
    """Centred on the origin, facing +y."""
    u, kind = rng.uniform, rng.random()
    width, seat, back, lean = u(0.4, 0.55), u(0.4, 0.5), u(0.35, 0.6), u(0, 0.25)
    if kind < 0.4:
        parts = [cylinder(0.035, seat), *(box((0.05, 0.6, 0.05), (0, 0, 0.04), turn) for turn in (0, 1.05, 2.1))]
    else:
        parts = [_legs(width, width, seat, u(0.025, 0.05))]
    if kind < 0.65:
        gap = u(0, 0.15)
        parts.append(place(blob(rng, (width, width, u(0.06, 0.14)), u(3, 6), rings=6), (0, 0, seat - 0.04)))
        parts.append(
            place(blob(rng, (width, u(0.05, 0.12), back), u(3, 6), rings=6), (0, -width / 2, seat + gap), tilt=lean)
        )
    else:
        rail = back * u(0.25, 1)
        rest = [box((width, 0.03, rail), (0, 0, back - rail))]
        rest += [box((0.04, 0.03, back), (x, 0, 0)) for x in np.linspace(-0.46, 0.46, rng.integers(2, 6)) * width]
        parts += [box((width, width, 0.04), (0, 0, seat)), place(join(rest), (0, -width / 2, seat), tilt=lean)]
    if rng.random() < 0.4:
        arm = join([box((0.06, 0.7 * width, 0.04), (0, 0, 0.2)), box((0.03, 0.05, 0.2))])
        parts += [place(arm, (x * (width / 2 + 0.03), 0, seat)) for x in _SIDES]
    return join(parts)


def _screen(rng: Generator, width: float) -> Mesh:
    lift = rng.uniform(0.05, 0.18)
    panel = box((width, rng.uniform(0.03, 0.08), 0.62 * width), (0, 0.03, lift), tilt=rng.uniform(0, 0.15))
    return join([box((0.24, 0.18, 0.02)), box((0.06, 0.04, lift + 0.1)), panel])


def table(rng: Generator) -> Mesh:
    """Free-standing and centred, with chairs of one make around it."""
    u = rng.uniform
    low, round_top = rng.random() < 0.2, rng.random() < 0.25
    height = u(0.35, 0.5) if low else u(0.7, 0.8)
    width, depth = [u(0.6, 1.3)] * 2 if round_top else (u(0.8, 2.4), u(0.55, 1.15))
    if round_top:
        parts = [lathe((0.25, 0.05, 0.05, width / 2, width / 2), (0, 0.05, height - 0.04, height - 0.04, height), 20)]
    else:
        top = u(0.025, 0.1)
        parts = [
            box((width, depth, top), (0, 0, height - top)),
            _legs(width - 0.1, depth - 0.1, height - top, u(0.03, 0.08)),
        ]
    parts.append(clutter(rng, 0.85 * width, 0.85 * depth, (0, 0, height), 0.18))
    seat, count = chair(rng), int(width / 0.65)
    spots = [((i - (count - 1) / 2) * 0.65, y * depth / 2, (y + 1) * np.pi / 2) for i in range(count) for y in _SIDES]
    for x, y, yaw in [] if low else [*spots, (width / 2, 0, np.pi / 2), (-width / 2, 0, -np.pi / 2)]:
        if rng.random() < 0.65:
            parts.append(place(place(seat, (0, -u(-0.1, 0.35), 0), rng.normal(0, 0.25)), (x, y, 0), yaw))
    return join(parts)


def desk(rng: Generator) -> Mesh:
    u = rng.uniform
    width, depth, height = u(1, 2.4), u(0.55, 0.85), u(0.7, 0.8)
    parts = [
        box((width, depth, 0.04), (0, depth / 2, height - 0.04)),
        clutter(rng, width, depth, (0, depth / 2, height), 0.18),
    ]
    if rng.random() < 0.5:
        parts.append(place(_legs(width, depth, height, 0.05), (0, depth / 2, 0)))
    else:
        for x in _SIDES:
            side = rng.choice([0.03, 0.42])
            parts.append(box((side, depth - 0.04, height - 0.04), (x * (width - side) / 2, depth / 2, 0)))
    for x in u(-0.35, 0.35, rng.integers(0, 3)) * width:
        parts += [
            place(_screen(rng, u(0.4, 0.65)), (x, 0.2, height), rng.normal(0, 0.3)),
            box((0.44, 0.15, 0.03), (x, 0.45, height)),
        ]
    if rng.random() < 0.8:
        parts.append(place(chair(rng), (u(-0.3, 0.3) * width, depth + u(-0.1, 0.5), 0), np.pi + rng.normal(0, 0.7)))
    if rng.random() < 0.3:
        parts.append(place(shelves(rng, width, u(0.3, 0.9)), (0, 0, u(1.2, 1.5))))
    return join([*parts, clutter(rng, width / 2, depth / 2, (0, depth / 2, 0), 0.35)])


def _cupboard(rng: Generator, width: float, depth: float, height: float) -> Mesh:
    plinth, relief = rng.choice([0, 0.1]), rng.uniform(0.005, 0.03)
    parts = [
        box((width, depth, height - plinth), (0, depth / 2, plinth)),
        box((width, depth - 0.07, plinth), (0, depth / 2 - 0.035, 0)),
    ]
    columns, rows = max(1, round(width / rng.uniform(0.4, 0.8))), rng.integers(1, 4)
    door_width, door_height = width / columns, (height - plinth) / rows
    door = join(
        [box((door_width - 0.04, 2 * relief, door_height - 0.04)), box((0.12, 0.08, 0.02), (0, 0, 0.7 * door_height))]
    )
    for i, j in np.ndindex(columns, rows):
        parts.append(place(door, ((i + 0.5) * door_width - width / 2, depth, plinth + j * door_height + 0.02)))
    return join(parts)


def cabinet(rng: Generator) -> Mesh:
    u = rng.uniform
    width, depth, height = u(0.4, 1.8), u(0.35, 0.7), rng.choice([u(0.5, 1.3), u(1.5, 2.2)], p=[0.65, 0.35])
    parts = [_cupboard(rng, width, depth, height), clutter(rng, width, depth, (0, depth / 2, height))]
    if height < 1.1 and rng.random() < 0.35:
        parts.append(place(_screen(rng, u(0.6, 1.1)), (0, depth / 2, height), rng.normal(0, 0.15)))
    return join(parts)


def counter(rng: Generator) -> Mesh:
    """A kitchen or bathroom run, with a basin, appliances and wall cupboards."""
    u = rng.uniform
    width, depth, height = u(1.2, 3.5), u(0.55, 0.68), u(0.85, 0.95)
    basin, basin_width = u(-0.25, 0.25) * width, u(0.4, 0.6) * (rng.random() < 0.6)
    parts = [
        _cupboard(rng, width, depth - 0.04, height - 0.16),
        clutter(rng, width, depth / 1.5, (0, depth / 2.5, height)),
    ]
    for low, high in ((-width / 2, basin - basin_width / 2), (basin + basin_width / 2, width / 2)):
        parts.append(box((high - low, depth, 0.16), ((low + high) / 2, depth / 2, height - 0.16)))
    parts += [box((basin_width, 0.1, 0.16), (basin, y, height - 0.16)) for y in (0.05, depth - 0.05)]
    parts += [cylinder(0.02, 0.25, (basin, 0.06, height), tilt=-0.4)]
    parts += [
        box(u((0.25, 0.25, 0.25), (0.6, 0.42, 0.45)), (x, 0.25, height)) for x in u(-0.4, 0.4, rng.integers(3)) * width
    ]
    if rng.random() < 0.7:
        upper = width * u(0.4, 1)
        parts.append(
            place(_cupboard(rng, upper, u(0.3, 0.4), u(0.5, 0.9)), (u(-0.5, 0.5) * (width - upper), 0, u(1.35, 1.55)))
        )
    return join(parts)


def shelves(rng: Generator, width: float = 0.0, height: float = 0.0) -> Mesh:
    u = rng.uniform
    width, depth, height = width or u(0.6, 2), u(0.24, 0.45), height or u(0.8, 2.2)
    posts = np.linspace(-width / 2, width / 2, 2 + int(width / u(0.5, 1.5)))
    parts, fullness = [box((0.03, depth, height), (x, depth / 2, 0)) for x in posts], u(0.3, 1)
    boards = np.linspace(0, height, 2 + int(height / u(0.35, 0.55)))
    for z in boards:
        parts.append(box((width, depth, 0.03), (0, depth / 2, z)))
        x = -width / 2
        while (span := u(0.06, 0.4)) + x < width / 2:
            if z < height and rng.random() < fullness:
                books = box((span, depth * u(0.5, 0.95), boards[1] * u(0.3, 0.85)))
                parts.append(
                    place(books if rng.random() < 0.75 else trinket(rng, 0.17), (x + span / 2, depth / 2, z + 0.03))
                )
            x += span
    return join(parts)


def bed(rng: Generator) -> Mesh:
    u = rng.uniform
    width, length, height = u(0.95, 2), u(1.9, 2.15), u(0.45, 0.72)
    parts = [
        box((width - 0.1, length - 0.1, height / 2), (0, length / 2, 0)),
        place(blob(rng, (width, length, 0.7 * height), u(6, 14), u(0.003, 0.025), 16), (0, length / 2, 0.3 * height)),
        box((width + u(0, 0.3), u(0.05, 0.15), height + u(0.2, 0.8)), (0, 0.04, 0)),
        clutter(rng, width / 2, length / 3, (0, length / 2, height - 0.03), 0.35),
    ]
    if rng.random() < 0.5:
        parts.append(place(sheet(rng, width - 0.2, u(0.6, 1.4), u(0.01, 0.04), u(0.3, 0.7)), (0, 1.25, height)))
    columns = max(1, round(width / 0.7))
    for i, row in np.ndindex(columns, rng.integers(1, 3)):
        pillow = blob(rng, (u(0.5, 0.7), u(0.12, 0.22), u(0.35, 0.5)), u(2.5, 4), 0.04, 6)
        at = (((i + 0.5) / columns - 0.5) * width, 0.45 + 0.18 * row, height)
        parts.append(place(pillow, at, rng.normal(0, 0.12), u(0.4, 1.5)))
    stand_height = u(0.5, 0.7)
    stand = join([_cupboard(rng, u(0.4, 0.6), 0.42, stand_height), place(trinket(rng, 0.28), (0, 0.2, stand_height))])
    return join(parts + [place(stand, (x * (width / 2 + 0.35), 0, 0)) for x in _SIDES if rng.random() < 0.7])


def sofa(rng: Generator) -> Mesh:
    u, seats = rng.uniform, int(rng.integers(1, 4))
    each, depth, arm, square = u(0.52, 0.75), u(0.75, 1), u(0.1, 0.26), u(3.5, 9)
    width, back, arm_height = seats * each, u(0.75, 1.05), u(0.52, 0.7)
    parts = [
        box((width, depth - 0.08, 0.27), (0, depth / 2, 0.04)),
        place(blob(rng, (width + arm, 0.24, back), 8), (0, 0.13, 0)),
    ]
    parts += [place(blob(rng, (arm, depth, arm_height), square), (x * (width + arm) / 2, depth / 2, 0)) for x in _SIDES]
    for x in (np.arange(seats) + 0.5) * each - width / 2:
        parts.append(place(blob(rng, (each, depth - 0.2, 0.2), square, 0.02, 6), (x, depth / 2 + 0.1, 0.28)))
        parts.append(place(blob(rng, (each, 0.2, back - 0.4), square, 0.03, 6), (x, 0.34, 0.43), tilt=0.25))
        if rng.random() < 0.35:
            parts.append(
                place(blob(rng, (0.42, 0.15, 0.4), 3, 0.05, 6), (x, 0.55, 0.45), rng.normal(0, 0.5), u(0.2, 0.8))
            )
    return join(parts)


def stairs(rng: Generator) -> Mesh:
    u = rng.uniform
    width, rise, run, count = u(0.8, 1.3), u(0.16, 0.2), u(0.24, 0.3), rng.integers(3, 13)
    parts, railed = [], rng.random() < 0.6
    for step in range(count):
        x = (step - count / 2) * run
        parts.append(box((run, width, (step + 1) * rise), (x, width / 2, 0)))
        if railed:
            parts += [
                box((0.04, 0.04, 0.9), (x, width, (step + 1) * rise)),
                box((run, 0.06, 0.1), (x, width, (step + 1) * rise + 0.85)),
            ]
    return join(parts)


def toilet(rng: Generator) -> Mesh:
    bowl = lathe((0.12, 0.12, 0.19, 0.19, 0.13, 0.05), (0, 0.2, 0.36, 0.42, 0.42, rng.choice([0.25, 0.43]))) * (
        1,
        1.3,
        1,
    )
    return join([place(bowl, (0, 0.45, 0)), place(blob(rng, (0.45, 0.2, 0.4), 7, rings=6), (0, 0.11, 0.38))])


def curtain(rng: Generator) -> Mesh:
    u = rng.uniform
    width = u(0.5, 2.8)
    x, z = np.meshgrid(np.linspace(-width / 2, width / 2, int(width * 30)), np.linspace(u(0, 1), u(2.1, 2.5), 4))
    folds = waves(rng, np.dstack([x, z / 15]), u(0.15, 0.4))
    return surface(np.dstack([x, 0.14 + u(0.015, 0.05) * folds, z]))


def hanging(rng: Generator) -> Mesh:
    """A picture, a board, a radiator, a wall shelf or a fitting."""
    u, kind = rng.uniform, rng.random()
    width = u(0.3, 1.6)
    if kind < 0.55:
        return box((width, u(0.03, 0.14), u(0.3, 1.1)), (0, 0, u(0.9, 1.5)))
    if kind < 0.7:
        return box((width, u(0.2, 0.5), u(0.3, 0.7)), (0, 0, u(0.05, 0.25)))
    if kind < 0.85:
        return place(
            join([box((width, 0.5, 0.03)), clutter(rng, width, 0.2, (0, 0.13, 0.03), 0.15)]), (0, 0, u(1, 1.8))
        )
    return place(trinket(rng, u(0.15, 0.4)), (0, 0.08, u(0.9, 1.9)))


def heap(rng: Generator) -> Mesh:
    """Boxes, bins and bags on the floor."""
    return join(
        [place(trinket(rng, 0.45), (0, 0.3, 0), rng.normal(0, 0.4)), clutter(rng, 1.1, 0.6, (0, 0.35, 0), 0.35)]
    )


def seat(rng: Generator) -> Mesh:
    return place(chair(rng), (0, 0.42, 0), rng.normal(0, 0.35))


WALL_PIECES: dict[Callable[[Generator], Mesh], float] = {
    desk: 3, cabinet: 3.5, counter: 2, shelves: 2, bed: 1.5, sofa: 2, stairs: 0.4, toilet: 0.3, curtain: 1.2,
    heap: 2, seat: 1.5,
}  # fmt: skip
