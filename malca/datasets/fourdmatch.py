"""The 4DMatch layout: ``split/<subset>/<sequence>/*.npz``, one pair to a file."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from malca.datasets.archives import read_arrays
from malca.simulation.posed import PosedScan, true_places

BENCHMARKS = ("4DMatch", "4DLoMatch", "4DMatch-F", "4DLoMatch-F")


class DeformingPair(NamedTuple):
    scene: list[PosedScan]  # the source, then the target
    metric_rows: np.ndarray  # the source points that NFMR scores

    @property
    def clouds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scene[0].points, self.scene[1].points

    @property
    def truth(self) -> np.ndarray:
        """Where each source point lies in the target's frame."""
        return true_places(self.scene, 0, 1)


def list_pairs(root: Path, subset: str) -> list[Path]:
    """With or without the ``split`` level."""
    return sorted(root.glob(f"split/{subset}/*/*.npz")) or sorted(root.glob(f"{subset}/*/*.npz"))


def read_pair(path: str | PathLike[str]) -> DeformingPair:
    """Without a ``metric_index``, every fifth source point of the ``correspondences`` is scored."""
    arrays = read_arrays(path, "s_pc", "t_pc", "s2t_flow", "rot", "trans", "correspondences")
    source, target, flow = (arrays[name].astype(float) for name in ("s_pc", "t_pc", "s2t_flow"))
    if (source.shape[1:], target.shape[1:], flow.shape, arrays["rot"].shape, arrays["trans"].size) != (
        (3,), (3,), source.shape, (3, 3), 3,
    ):  # fmt: skip
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{path} does not have 4DMatch's shapes: {shapes}")
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = arrays["rot"], arrays["trans"].ravel()
    rows = arrays.get("metric_index", np.unique(arrays["correspondences"].reshape(-1, 2)[:, 0])[::5]).ravel()
    if rows.size and not 0 <= rows.min() <= rows.max() < len(source):
        raise ValueError(f"{path} names source points that it does not have")
    scene = [PosedScan(source, pose, np.zeros(3), {1: flow}), PosedScan(target, np.eye(4), np.zeros(3), {})]
    return DeformingPair(scene, rows.astype(int))


class PairFiles:
    """A source of scenes, each of which is one of the files."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __call__(self, rng: Generator) -> list[PosedScan]:
        return read_pair(self.paths[rng.integers(len(self.paths))]).scene
