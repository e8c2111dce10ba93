"""How each kind of scene is scanned. A campaign makes one scene, and yields scans of it without end."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from malca.simulation.landscapes import make_landscape
from malca.simulation.objects import make_object, make_part
from malca.simulation.outdoors import make_outdoors
from malca.simulation.rooms import make_room
from malca.simulation.sensors import Scanner, thin
from malca.simulation.shapes import Mesh, box, join, lathe, place
from malca.simulation.structures import make_row, make_tunnel

# The points in the scene's frame, and the sensor's position if there was just one.
Shots = Iterator[tuple[np.ndarray, np.ndarray | None]]


def _aim(eye: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    x, y, z = target - eye
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))


def room_by_depth_camera(rng: Generator) -> Shots:
    u, room = rng.uniform, make_room(rng)
    scanner = Scanner(rng, room.mesh)
    field, far, spacing = u(0.95, 1.2), u(2.8, 4.3), u(0.02, 0.028)
    focus = room.obstacles[rng.integers(len(room.obstacles))].mean(0) if len(room.obstacles) else np.zeros(3)
    eye = room.free_spot(rng, 1.4)
    while True:
        target = np.array([*rng.normal(focus[:2], 0.85), u(0.3, 1.35)])
        near = eye if rng.random() < 0.4 else None
        spots = np.array([room.free_spot(rng, u(1.1, 1.75), near, 0.5) for _ in range(3)])
        eye = spots[np.abs(np.linalg.norm(spots - target, axis=-1) - u(1.4, 2.8)).argmin()]
        yield scanner.fused_views(eye, *_aim(eye, target), field, far, spacing), eye


def hall_by_laser(rng: Generator) -> Shots:
    u, room = rng.uniform, make_room(rng, rng.uniform(1, 3))
    scanner = Scanner(rng, room.mesh)
    rings, low, high = (
        (130, -u(0.6, 1.1), 1.4) if rng.random() < 0.7 else (int(rng.choice([32, 64])), -u(0.3, 0.7), u(0.2, 0.7))
    )
    while True:
        eye = room.free_spot(rng, u(0.7, 1.7))
        points = scanner.sweep(eye, low, high, rings, 50_000 // rings, 30, u(0.001, 0.015))
        if rng.random() < 0.5:  # a scanner that covers part of the turn
            points = points[(points - eye)[:, :2] @ rng.normal(size=2) > 0]
        yield points, eye


def outdoors_by_lidar(rng: Generator) -> Shots:
    u, scanner = rng.uniform, Scanner(rng, make_outdoors(rng))
    models = (
        (16, -0.26, 0.26),
        (32, -0.53, 0.19),
        (32, -0.19, 0.53),
        (64, -0.43, 0.04),
        (64, -0.39, 0.39),
        (140, -0.7, 1.0),
    )
    rings, low, high = models[rng.integers(len(models))]
    far, height, stretch = u(18, 80), u(0.9, 2.1), u(0.1, 0.35)
    while True:
        eye = np.array([u(-1, 1) * far * stretch, u(-1.5, 1.5), height + 0.3])
        yield scanner.sweep(eye, low, high, rings, min(1200, 60_000 // rings), far, u(0.005, 0.04)), eye


def object_by_range_scanner(rng: Generator, mesh: Mesh | None = None) -> Shots:
    u, scanner = rng.uniform, Scanner(rng, make_object(rng) if mesh is None else mesh)
    side, noise = rng.normal(size=3), u(0, 0.0005)
    while True:
        views = []
        for _ in range(1 if rng.random() < 0.8 else rng.integers(2, 7)):
            eye = rng.normal(0.9 * side / np.linalg.norm(side), 0.7)
            eye *= u(2, 3) / np.linalg.norm(eye)
            views.append(scanner.depth_view(eye, *_aim(eye, rng.normal(0, 0.06, 3)), 0.5, 5, noise, 260))
        yield thin(rng, np.concatenate(views), 0.005), eye if len(views) == 1 else None


def model_and_views(rng: Generator, mesh: Mesh | None = None) -> Shots:
    """Single views of a part, and among them its whole surface, as a CAD model gives it."""
    mesh = make_part(rng) if mesh is None else mesh
    scanner, views = Scanner(rng, mesh), object_by_range_scanner(rng, mesh)
    while True:
        eyes = 2.5 * Rotation.random(rng=rng).apply(np.r_[np.eye(3), -np.eye(3)])
        around = [scanner.depth_view(eye, *_aim(eye, np.zeros(3)), 0.6, 5, 0, 170) for eye in eyes]
        yield thin(rng, np.concatenate(around), 0.006), None
        yield from (next(views) for _ in range(3))


def table_by_depth_camera(rng: Generator, mesh: Mesh | None = None) -> Shots:
    """One object, or a few, on a top that the camera circles."""
    u, reach = rng.uniform, rng.uniform(0.25, 0.7)
    top = (
        lathe((reach, reach), (-0.03, 0), 48) if u() < 0.5 else box((2 * reach, u(1.2, 3) * reach, 0.03), (0, 0, -0.03))
    )
    parts = [top]
    for k in range(1 if u() < 0.5 else rng.integers(2, 7)):
        thing = (make_object if u() < 0.7 else make_part)(rng) if mesh is None or k else mesh
        thing = place(thing * u(0.1, 0.3), yaw=u(0, 6.3), tilt=rng.integers(4) * np.pi / 2)
        parts.append(thing + np.array([*u(-0.6, 0.6, 2) * reach * min(k + 0.1, 1), -thing[..., 2].min()]))
    scanner, azimuth = Scanner(rng, join(parts)), u(0, 6.3)
    field, distance, elevation, noise = u(0.6, 1.1), u(0.45, 0.9), u(0.45, 1), u(0.0003, 0.003)
    while True:
        turn, rise = rng.normal(azimuth, 0.7), rng.normal(elevation, 0.1)
        eye = distance * np.array([np.cos(turn) * np.cos(rise), np.sin(turn) * np.cos(rise), np.sin(rise)])
        yield scanner.depth_view(eye, *_aim(eye, rng.normal((0, 0, 0.05), 0.03)), field, 2, noise, 230), eye


def land_from_the_air(rng: Generator) -> Shots:
    """Flight lines: strips that overlap, each seen at its own slant, with later returns from under the leaves."""
    u, side = rng.uniform, np.exp(rng.uniform(np.log(50), np.log(280)))
    land = make_landscape(rng, side, wooded := u() < 0.65)
    pulses, noise, gaps = min(18_000, int(side**2 * np.exp(u(-0.7, 1.2)))), u(0.02, 0.15), u(0, 0.6)
    depth = u(0.03, 0.3) if wooded else u(0, 0.08)
    while True:
        across = Rotation.from_euler("z", u(0, 6.3)).apply([1, 0, 0])
        eye = side * u(1.5, 3) * (rng.normal(0, 0.17) * across + (0, 0, 1))
        places = u(-side / 2, side / 2, (int(pulses * u(0.7, 1.3)) + 4000, 2))
        if (shape := u()) < 0.5:
            places = places[places @ across[:2] < u(0, 0.4) * side]
        elif shape < 0.65:  # a round plot
            places = places[np.linalg.norm(places - u(-0.2, 0.2, 2) * side, axis=1) < u(0.25, 0.4) * side]
        rays, later = np.column_stack([places, land.height(places)]) - eye, int(u(0.2, 0.6) * len(places))
        canopies = land.leaves, land.leaves[rng.random(len(land.leaves)) > gaps][::2]
        returns = [
            Scanner(rng, join([land.solid, leaves])).shoot(eye, part, np.inf, noise)
            for leaves, part in zip(canopies, (rays[later:], rays[:later]), strict=True)
        ]
        points = np.concatenate(returns)
        # A pulse goes some way into a crown before enough of it is thrown back.
        above = points[:, 2] - land.height(points[:, :2])
        points[:, 2] -= (above > 1.5) * above * np.minimum(rng.exponential(depth, len(points)), 1)
        yield points, eye


def forest_from_the_ground(rng: Generator) -> Shots:
    u, land = rng.uniform, make_landscape(rng, 60, wooded=True)
    scanner, far, apart = Scanner(rng, join([land.solid, land.leaves])), u(12, 30), u(1.5, 5)
    rings, low, high = (130, -0.8, 1.3) if u() < 0.6 else (int(rng.choice([32, 64])), -0.4, 0.4)
    while True:
        xy = rng.normal(0, apart, (1, 2))
        eye = np.append(xy, land.height(xy) + u(1.2, 1.9))
        yield scanner.sweep(eye, low, high, rings, min(1200, 45_000 // rings), far, u(0.003, 0.03)), eye


def tunnel_by_lidar(rng: Generator) -> Shots:
    u, radius = rng.uniform, rng.uniform(1.8, 6)
    scanner, far, apart = Scanner(rng, make_tunnel(rng, radius)), u(6, 16) * radius, u(0.4, 2) * radius
    rings, half_field = ((16, 0.26), (32, 0.35), (64, 0.39), (120, 1.1))[rng.integers(4)]
    while True:
        eye = rng.normal(0, (apart, 0.12 * radius, 0.03 * radius))
        yield scanner.sweep(eye, -half_field, half_field, rings, min(1200, 45_000 // rings), far, u(0.003, 0.03)), eye


def row_by_laser(rng: Generator) -> Shots:
    u, (mesh, pitch, slope) = rng.uniform, make_row(rng)
    scanner, far = Scanner(rng, mesh), u(4, 7) if slope else u(8, 18)
    while True:
        x = rng.normal(0, max(pitch, 1))
        eye = np.array([x, u(-0.4, 0.4), slope * x + u(1.2, 1.7)])
        yield scanner.sweep(eye, -1.2, 1.3, 130, 350, far, u(0.002, 0.015)), eye


def floor_plan_by_lidar(rng: Generator) -> Shots:
    u, room = rng.uniform, make_room(rng, rng.uniform(1, 3))
    scanner, height, first = Scanner(rng, room.mesh), u(0.15, 1.2), None
    field, beams, noise = rng.choice([1, 1.5, 2, 2]) * np.pi, int(np.exp(u(5.9, 8.3))), u(0.003, 0.02)
    while True:
        eye = room.free_spot(rng, height, first, 1.2)
        first = eye if first is None else first
        yield scanner.plane_sweep(eye, field, beams, 30, noise), eye
