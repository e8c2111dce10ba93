"""Sources of scenes made from users' scans: with known poses, or with none."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from malca.geometry.scale import sample_rows, voxel_size_for
from malca.registrar import MaLCARegistrar
from malca.scans.frame import normalize
from malca.scans.inputs import clean_cloud
from malca.simulation.posed import PosedScan

_MOST_POINTS = 300_000
_shipped = cache(MaLCARegistrar)


class _Reader:
    """Reads scans, and finds their sensors as registration does: in the file, or at the origin if that is borne out."""

    def __init__(self) -> None:
        self._at_origin: dict[Path, bool] = {}

    def __call__(self, path: Path, pose: np.ndarray) -> PosedScan:
        points, viewpoint, *_ = clean_cloud(path, "a training scan")
        points = sample_rows(points, _MOST_POINTS)
        if viewpoint is None:
            if path not in self._at_origin:
                self._at_origin[path] = _seen_from_origin(points)
            viewpoint = np.zeros(3) if self._at_origin[path] else None
        return PosedScan(points.double().numpy(), pose, viewpoint)


@torch.no_grad()
def _seen_from_origin(points: torch.Tensor) -> bool:
    model = _shipped()
    working, frame = normalize(points, voxel_size_for(points, model.config.points))
    pyramid = model.network.backbone.build_pyramid(working)
    return model.viewpoint_finder.choose(pyramid, frame.to_working(torch.zeros(3)), "origin")[1]


class LinkedScans:
    """Scans joined by links: a source, a target, and the 4x4 that moves the first onto the second."""

    def __init__(self, links: Iterable[tuple[Path, Path, np.ndarray]]) -> None:
        self._read = _Reader()
        self.partners: dict[Path, dict[Path, np.ndarray]] = {}
        for source, target, pose in links:
            self.partners.setdefault(target, {})[source] = pose
            self.partners.setdefault(source, {})[target] = np.linalg.inv(pose)
        self.paths = list(self.partners)

    def __call__(self, rng: Generator, count: int = 8) -> list[PosedScan]:
        """A random scan and some of its partners."""
        anchor = self.paths[rng.choice(len(self.paths))]
        partners = list(self.partners[anchor].items())
        chosen = [partners[k] for k in rng.permutation(len(partners))[: count - 1]]
        return [self._read(path, pose) for path, pose in [(anchor, np.eye(4)), *chosen]]


class CroppedScans:
    """Scans without poses. A scene is overlapping crops of one scan, each with its own sample of the points."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths, self._read = paths, _Reader()

    def __call__(self, rng: Generator, count: int = 6) -> list[PosedScan]:
        scan = self._read(self.paths[rng.integers(len(self.paths))], np.eye(4))
        noise, crops = rng.uniform(0, 0.12) * voxel_size_for(torch.from_numpy(scan.points), 4500), []
        for _ in range(count):
            heights = scan.points @ rng.normal(size=3)
            kept = (heights <= np.quantile(heights, rng.uniform(0.4, 0.8))) & (rng.random(len(heights)) < 0.6)
            crops.append(scan._replace(points=rng.normal(scan.points[kept], noise)))
        return crops
