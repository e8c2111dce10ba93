"""A folder of numbered scans with a ``gt.log``."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from malca.datasets.logs import read_log
from malca.io import SUFFIXES, read_points
from malca.posed import PosedScan


def scan_path(folder: Path, number: int) -> Path:
    for path in sorted(folder.glob(f"cloud_bin_{number}.*")):
        if path.stem == f"cloud_bin_{number}" and path.suffix.lower() in SUFFIXES:
            return path
    raise FileNotFoundError(f"{folder} has no point file named cloud_bin_{number}")


class ScanFolder:
    """Scans ``cloud_bin_K.*``, each in its sensor's frame, whose pairs and poses are in ``gt.log``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.partners: dict[int, dict[int, np.ndarray]] = {}
        for (target, source), pose in read_log(folder / "gt.log").items():
            self.partners.setdefault(target, {})[source] = pose
            self.partners.setdefault(source, {})[target] = np.linalg.inv(pose)
        if not self.partners:
            raise ValueError(f"{folder / 'gt.log'} lists no pairs")

    def __call__(self, rng: Generator, count: int = 8) -> list[PosedScan]:
        """A random scan and some of its partners."""
        anchor = int(rng.choice(list(self.partners)))
        partners = self.partners[anchor]
        poses = {anchor: np.eye(4)} | {
            number: partners[number] for number in rng.permutation(list(partners))[: count - 1]
        }
        return [
            PosedScan(read_points(scan_path(self.folder, number)).points.astype(float), pose, np.zeros(3))
            for number, pose in poses.items()
        ]
