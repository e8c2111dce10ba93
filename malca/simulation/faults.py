"""What goes wrong with scans of any kind: strays, thinning, things that move between scans, and crooked walls."""

import numpy as np
from numpy.random import Generator

from malca.simulation.posed import PosedScan
from malca.simulation.shapes import place

_FEWEST_POINTS = 600


def spoil_scene(rng: Generator, scans: list[PosedScan]) -> list[PosedScan]:
    """The ``scans`` with one kind of fault, of a strength that differs from scan to scan."""
    fault = (with_strays, thinned, thinned, with_things_moved)[rng.integers(4)]
    return [scan._replace(points=fault(rng, scan.points)) if rng.random() < 0.6 else scan for scan in scans]


def out_of_square(rng: Generator, scans: list[PosedScan]) -> list[PosedScan]:
    """The scene sheared and tapered, as old buildings are. A projective map keeps planes, verticals and sight lines."""
    places = [scan.reframed(np.linalg.inv(scan.pose)) for scan in scans]
    middle = places[0].points.mean(0)
    reach = max(np.linalg.norm(each.points - middle, axis=1).max() for each in places)
    shear, taper = np.eye(3), np.array([*rng.uniform(-0.2, 0.2, 2), 0]) / reach
    shear[0, 1] = shear[1, 0] = rng.normal(0, 0.12)

    def bend(points: np.ndarray) -> np.ndarray:
        return middle + (points - middle) @ shear / (1 + ((points - middle) @ taper).clip(-0.5, 0.5))[..., None]

    bent = []
    for scan, placed in zip(scans, places, strict=True):
        pose, eye = scan.pose.copy(), placed.viewpoint
        pose[:3, 3] = bend(pose[:3, 3])
        bent.append(PosedScan(bend(placed.points), np.eye(4), None if eye is None else bend(eye)).reframed(pose))
    return bent


def with_strays(rng: Generator, points: np.ndarray, share: float | None = None) -> np.ndarray:
    """Dust, rain or bad stereo: this ``share`` of the result, up to a half, is spread through the cloud's box."""
    share = rng.uniform(0.15, 0.71) ** 2 if share is None else share
    middle = points.mean(0)
    axes = np.linalg.eigh(np.cov(points.T))[1]
    low, high = np.quantile((points - middle) @ axes, [0.003, 0.997], axis=0)
    strays = rng.uniform(low, high, (round(len(points) * share / (1 - share)), 3))
    return np.concatenate([points, strays @ axes.T + middle])


def thinned(rng: Generator, points: np.ndarray) -> np.ndarray:
    """A random sample, of down to a hundredth of the points."""
    return points[rng.permutation(len(points))[: int(_FEWEST_POINTS * 10 ** rng.random() ** 2)]]


def with_things_moved(rng: Generator, points: np.ndarray) -> np.ndarray:
    """Up to four patches, each of up to 8% of the points, are shifted and turned, or gone."""
    for _ in range(rng.integers(1, 5)):
        middle = points[rng.integers(len(points))]
        distances = np.linalg.norm(points - middle, axis=1)
        inside = distances < (reach := np.quantile(distances, rng.uniform(0.01, 0.08)))
        moved = place(points[inside] - middle, rng.normal(middle, reach / 2), *rng.normal(0, 0.3, 2))
        points = np.concatenate([points[~inside], moved[: len(moved) * (rng.random() < 0.7)]])
    return points
