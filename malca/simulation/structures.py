"""Long structures along the x axis, whose middle is clear for the sensors: tunnels, and rows of one element."""

import numpy as np
from numpy.random import Generator

from malca.simulation import furniture
from malca.simulation.shapes import Mesh, box, cylinder, join, place, surface, waves


def make_tunnel(rng: Generator, radius: float) -> Mesh:
    """Blasted rock, or a smooth lining with fittings. The floor is ``radius / 2`` below the axis."""
    u, rough = rng.uniform, rng.random() < 0.6
    x, angle = np.meshgrid(np.linspace(-20, 20, 330) * radius, np.linspace(0, 2 * np.pi, 49), indexing="ij")
    outward = np.stack([0 * x, np.cos(angle), np.sin(angle)], -1)
    outward /= ((np.abs(outward) ** (power := u(2, 4))).sum(-1) ** (1 / power))[..., None]
    wall = radius * outward + x[..., None] * (1, 0, 0)
    if rough:
        relief = waves(rng, wall, u(0.4, 1.2) * radius, 24) + u(0, 1) * waves(rng, wall, 3 * radius, 8)
        wall += outward * (u(0.012, 0.06) * radius * relief)[..., None]
    wall[..., 2] = wall[..., 2].clip(min=-radius / 2)
    parts = [surface(wall)]
    for along in u(-14, 14, rng.integers(0 if rough else 8, 30)) * radius:
        at = (along, rng.choice([-1, 1]) * u(0.75, 0.95) * radius, -radius / 2 + u(0, 0.6) * radius * (u() < 0.3))
        parts.append(box(u(0.1, 0.45, 3) * radius, at))
    for side in u(-0.9, 0.9, rng.integers(3)):  # pipes and ducts
        at = (-20 * radius, side * radius, 0.9 * radius * np.sqrt(1 - side**2))
        parts.append(cylinder(u(0.02, 0.1) * radius, 40 * radius, at, np.pi / 2, np.pi / 2))
    return join(parts)


def make_row(rng: Generator) -> tuple[Mesh, float, float]:
    """Columns, racks or steps that repeat out of reach, with their pitch and slope. Half have a few odd things too."""
    u, kind, slope = rng.uniform, rng.integers(3), 0.0
    pitch, height, left, right = u(2, 6), u(2.5, 6), u(1.2, 5), -u(1.2, 5)
    fixed = [box((120, 40, 0.1), (0, 0, -0.1))]
    if kind == 0:
        column = cylinder(u(0.15, 0.5), height) if u() < 0.5 else box((u(0.3, 0.9), u(0.3, 0.9), height))
        element = [place(column, (0, y, 0)) for y in (left, right)]
        element += [box((0.4, 30, 0.5), (0, 0, height))] * (u() < 0.5)
        fixed += [box((120, 0.2, height), (0, y + np.sign(y) * u(0, 6), 0)) for y in (left, right) if u() < 0.6]
    elif kind == 1:
        left, right, depth, post = u(1.2, 2.2), -u(1.2, 2.2), u(0.5, 1.2), u(0.06, 0.2)
        element = [box((post, depth, height), (0, y, 0)) for y in (left, right)]
        levels = np.arange(u(0.1, 0.5), height, u(0.6, 1.4))
        fixed += [box((120, depth, 0.05), (0, y, z)) for y in (left, right) for z in levels]
    else:
        pitch, slope, left, right = u(0.25, 0.4), u(0.35, 0.7), u(0.7, 2), -u(0.7, 2)
        element = [box((pitch, left - right, 0.6), (0, (left + right) / 2, -0.6))]
        fixed = [box((60, 0.2, 60), (0, y, -30)) for y in (left, right) if u() < 0.6]
    one = join(element)
    fixed += [place(one, (x, 0, slope * x)) for x in np.arange(-40, 41) * pitch]
    for x in u(-12, 12, rng.integers(3, 20) * (u() < 0.5)):
        fixed.append(place(furniture.trinket(rng, u(0.4, 1.3)), (x, rng.choice([left, right]) * 0.8, slope * x)))
    return join(fixed), pitch, slope
