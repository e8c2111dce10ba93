"""That the paper's presets learn, and that fine-tuning helps.

python benchmarks/learning.py [paper-rigid] [paper-nonrigid] [fine-tuning]
"""

import sys
from itertools import combinations
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from timing import emit

from malca import Config, MaLCARegistrar
from malca.evaluation.metrics import inlier_ratio
from malca.simulation import simulate_body_scene, simulate_scene
from malca.simulation.posed import PosedScan, true_places
from malca.simulation.sensors import Scanner
from malca.simulation.shapes import blob, join, place, sheet
from malca.training import Recipe, starting_point, train


def overfit(preset: str, steps: int = 150) -> dict[str, Any]:
    """The mean error in metres on the three pairs of three thinned scans, before and after training on them."""
    config, rng = Config.preset(preset), np.random.default_rng(4)
    scans = simulate_scene(rng, "room", 3) if config.rigid else simulate_body_scene(rng, "quadruped", 3)
    for k, scan in enumerate(scans):
        rows = rng.permutation(len(scan.points))[:3000]
        flows = scan.flows and {j: flow[rows] for j, flow in scan.flows.items()}
        scans[k] = scan._replace(points=scan.points[rows], flows=flows)
    registrar = starting_point(config)

    def errors() -> list[float]:
        warped = {
            (i, j): registrar.register(scans[i].points, scans[j].points).warp(scans[i].points)
            for i, j in combinations(range(3), 2)
        }
        return [
            round(float(np.linalg.norm(points - true_places(scans, *pair), axis=1).mean()), 3)
            for pair, points in warped.items()
        ]

    before = errors()
    with TemporaryDirectory() as folder:
        train(
            registrar,
            [(lambda _: scans, 1)],
            Recipe.of(config, steps, augment=False, scorer_surveys=0 if config.rigid else 30),
            folder,
        )
    return {"before": before, "after": errors()}


def noisy_scree(rng: np.random.Generator) -> list[PosedScan]:
    """Stones on a slope, seen from above by a camera with about 2 cm of depth noise: unlike any training scene."""
    u = rng.uniform
    stones = [place(blob(rng, u(0.1, 0.5, 3), dents=0.1), (*u(-3, 3, 2), -0.15), u(0, 6)) for _ in range(150)]
    scanner = Scanner(rng, join([sheet(rng, 8, 8, 0.05, 2), *stones]))
    eyes = [np.array([*u(-0.8, 0.8, 2), 3]) for _ in range(6)]
    return [
        PosedScan(scanner.depth_view(eye, u(0, 6), -1.4, 1, 6, 0.0025) - eye, _shift(eye), np.zeros(3)) for eye in eyes
    ]


def _shift(offset: np.ndarray) -> np.ndarray:
    return np.eye(4) + np.pad(offset[:, None], ((0, 1), (3, 0)))


def fine_tuning(steps: int = 60) -> dict[str, Any]:
    """The matcher's inlier ratio in percent, with its standard error, on 30 pairs of 10 other scenes."""
    registrar, rng = MaLCARegistrar(), np.random.default_rng(1234)
    pairs = [pair for _ in range(10) for pair in zip(*[iter(noisy_scree(rng))] * 2, strict=True)]

    def ratio() -> str:
        ratios = []
        for source, target in pairs:
            prepared = (registrar.prepare(scan.points, voxel_size=0.05) for scan in (source, target))
            matched = registrar.pair(*prepared).match(1.0, "origin")
            p, q, _ = matched.locate(matched.matches)
            ends = matched.source.frame.to_caller(p).numpy(), matched.target.frame.to_caller(q).numpy()
            ratios.append(100 * inlier_ratio(*ends, source.transform_to(target)))
        return f"{np.mean(ratios):.1f} +- {np.std(ratios, ddof=1) / len(ratios) ** 0.5:.1f}"

    before = ratio()
    with TemporaryDirectory() as folder:
        train(registrar, [(noisy_scree, 1)], Recipe.of(registrar.config, steps, fine_tuning=True), folder)
    return {"before": before, "after": ratio()}


if __name__ == "__main__":
    for part in sys.argv[1:] or ("paper-rigid", "paper-nonrigid", "fine-tuning"):
        emit(part, fine_tuning() if part == "fine-tuning" else overfit(part))
