"""Several overlapping scans of one random scene."""

from collections.abc import Callable, Iterator
from itertools import islice, permutations

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from malca.ops.neighbors import NeighborIndex
from malca.simulation.objects import make_object
from malca.simulation.outdoors import make_outdoors
from malca.simulation.posed import PosedScan, true_places
from malca.simulation.rooms import make_room
from malca.simulation.sensors import Scanner, thin

# The points in the scene's frame, and the sensor's position if there was just one.
Shots = Iterator[tuple[np.ndarray, np.ndarray | None]]
_LEAST_POINTS = 2500
UNSEEN_STREAM = 99


def simulate_survey(rng: Generator, kind: str | None = None, count: int = 8) -> list[PosedScan]:
    """``count`` scans of one scene of a kind in `KINDS`, each in a random frame with its sensor at the origin."""
    kind = kind or str(rng.choice(list(KINDS), p=[share for _, share in KINDS.values()]))
    while True:
        usable = (shot for shot in islice(KINDS[kind][0](rng), 3 * count) if len(shot[0]) >= _LEAST_POINTS)
        if len(shots := list(islice(usable, count))) == count:
            return [_in_own_frame(rng, *shot) for shot in shots]


def simulate_pair(seed: int = 0, kind: str = "room", overlap: float = 0.5) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two scans ``(N, 3)`` that overlap by about that share, and the 4x4 that moves the first onto the second.

    Training draws from other random streams, so no seed gives a scene that the shipped weights have seen.
    """
    scans = simulate_survey(np.random.default_rng([seed, UNSEEN_STREAM]), kind)
    source, target = min(permutations(scans, 2), key=lambda pair: abs(_overlap(*pair) - overlap))
    return source.points, target.points, source.transform_to(target)


def overlap_of(places: np.ndarray, target: np.ndarray, reach: float) -> float:
    """The share of ``places`` within ``reach`` of a point of ``target``."""
    return float(
        (NeighborIndex(torch.from_numpy(target)).query(torch.from_numpy(places), 1, reach)[1] >= 0).float().mean()
    )


def _overlap(source: PosedScan, target: PosedScan) -> float:
    others = target.points[::4]
    places = true_places([source._replace(points=source.points[::50]), target], 0, 1)
    return overlap_of(places, others, float(np.linalg.norm(others.std(0))) / 20)


def _in_own_frame(rng: Generator, points: np.ndarray, eye: np.ndarray | None) -> PosedScan:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(rng=rng).as_matrix(), points[0] if eye is None else eye
    return PosedScan(points, np.eye(4), eye).reframed(pose)


def _aim(eye: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    x, y, z = target - eye
    return np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))


def _room_by_depth_camera(rng: Generator) -> Shots:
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


def _hall_by_laser(rng: Generator) -> Shots:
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


def _outdoors_by_lidar(rng: Generator) -> Shots:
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


def _object_by_range_scanner(rng: Generator) -> Shots:
    u, scanner = rng.uniform, Scanner(rng, make_object(rng))
    side, noise = rng.normal(size=3), u(0, 0.0005)
    while True:
        views = []
        for _ in range(1 if rng.random() < 0.8 else rng.integers(2, 7)):
            eye = rng.normal(0.9 * side / np.linalg.norm(side), 0.7)
            eye *= u(2, 3) / np.linalg.norm(eye)
            views.append(scanner.depth_view(eye, *_aim(eye, rng.normal(0, 0.06, 3)), 0.5, 5, noise, 260))
        yield thin(rng, np.concatenate(views), 0.005), eye if len(views) == 1 else None


KINDS: dict[str, tuple[Callable[[Generator], Shots], float]] = {
    "room": (_room_by_depth_camera, 0.76),
    "hall": (_hall_by_laser, 0.05),
    "outdoors": (_outdoors_by_lidar, 0.11),
    "object": (_object_by_range_scanner, 0.08),
}
