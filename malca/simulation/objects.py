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
    mesh = join(parts)
    low, high = mesh.min((0, 1)), mesh.max((0, 1))
    return (mesh - (low + high) / 2) / (high - low).max()
