"""Free-standing objects about 1 m across, centred on the origin: figures, machine parts and furniture."""

import numpy as np
from numpy.random import Generator

from malca.simulation import furniture
from malca.simulation.shapes import Mesh, blob, box, cylinder, join, lathe, place


def make_object(rng: Generator) -> Mesh:
    u, kind = rng.uniform, rng.random()
    if kind < 0.55:
        parts = [place(blob(rng, u(0.45, 1, 3), u(1.7, 3), u(0.04, 0.14), 24), (0, 0, -0.35))]
        for _ in range(rng.integers(2, 9)):
            limb = blob(rng, (u(0.08, 0.4), u(0.08, 0.4), u(0.3, 0.7)), u(2, 3), u(0.02, 0.12), 14)
            parts.append(place(limb, rng.normal(0, 0.13, 3), u(0, 6.3), u(0, np.pi)))
    elif kind < 0.85:
        parts = []
        for _ in range(rng.integers(4, 14)):
            shapes = (
                box(u(0.06, 0.7, 3)),
                cylinder(u(0.07, 0.2), u(0.1, 0.7)),
                lathe(u(0.05, 0.3, 4), np.sort(u(0, 0.6, 4)), 24),
            )
            yaw, tilt = rng.integers(4, size=2) * np.pi / 2 + rng.normal(0, 0.5, 2) * (rng.random() < 0.25)
            parts.append(place(shapes[rng.integers(3)], rng.normal(0, 0.14, 3), yaw, tilt))
    else:
        parts = [(furniture.chair, furniture.sofa, furniture.desk, furniture.table)[rng.integers(4)](rng)]
    return unit_sized(join(parts))


def make_part(rng: Generator) -> Mesh:
    """A machined part: a plate or a turned body, with bosses, ribs, bores and bolt circles along its axes."""
    u = rng.uniform
    size = np.array([1, u(0.3, 1), u(0.04, 0.4)])
    turned = lathe(np.repeat(u(0.15, 0.5, 3), 2), np.sort(u(0, size[2] + 0.2, 4))[[0, 1, 1, 2, 2, 3]], 32)
    parts = [box(size) if u() < 0.7 else turned]
    for _ in range(rng.integers(3, 11)):
        radius, height, bore = u(0.04, 0.2), size[2] + u(0.03, 0.35), u(0.4, 0.85)
        boss = lathe((bore * radius, bore * radius, radius, radius), (0, height, height, 0), 20)
        rib = box((u(0.1, 0.8), u(0.03, 0.3), height), yaw=rng.choice([0, np.pi / 2, u(0, 3)]))
        feature, at = boss if u() < 0.5 else rib, u(-0.45, 0.45, 3) * size * (1, 1, 0)
        feature = place(feature, at, *(rng.integers(4, size=2) * np.pi / 2 * (u() < 0.35)))
        copies = rng.choice([1, 2, 4, 6], p=[0.7, 0.15, 0.1, 0.05])
        parts += [place(feature, yaw=2 * np.pi * k / copies) for k in range(copies)]
    return unit_sized(join(parts))


def unit_sized(mesh: Mesh) -> Mesh:
    low, high = mesh.min((0, 1)), mesh.max((0, 1))
    return (mesh - (low + high) / 2) / (high - low).max()
