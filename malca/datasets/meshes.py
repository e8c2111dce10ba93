"""Animated meshes: DeformingThings4D's ``.anime`` files, and ``.npz`` files with ``vertices`` and ``faces``."""

from functools import lru_cache
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.random import Generator

from malca.datasets.archives import read_arrays
from malca.simulation import MeshSequence
from malca.simulation.posed import PosedScan
from malca.simulation.sequences import scene_sequence

_NEARBY_FRAMES = 16


def read_anime(path: str | PathLike[str]) -> MeshSequence:
    """Every frame's vertices, and the faces."""
    data = Path(path).read_bytes()
    frames, vertices, faces = np.frombuffer(data[:12].ljust(12, b"\0"), "<i4").tolist()
    if min(frames, vertices, faces) < 1 or len(data) != 12 * (1 + faces + vertices * frames):
        raise ValueError(
            f"{path} is cut short, or not an .anime file: its header promises {frames} frames of {vertices} vertices "
            f"and {faces} faces, and it has {len(data)} bytes"
        )
    first, indices, offsets = np.split(np.frombuffer(data, "<f4", offset=12), [3 * vertices, 3 * (vertices + faces)])
    offsets = np.pad(offsets.reshape(-1, vertices, 3).astype(float), ((1, 0), (0, 0), (0, 0)))
    return _checked(path, first.reshape(-1, 3) + offsets, indices.view("<i4").reshape(-1, 3))


def read_mesh_sequence(path: Path) -> MeshSequence:
    """An ``.npz`` has y up, as glTF does, and is turned so that z is."""
    if path.suffix.lower() == ".anime":
        return read_anime(path)
    arrays = read_arrays(path, "vertices", "faces")
    return _checked(path, np.roll(arrays["vertices"].astype(float), 1, -1), arrays["faces"])


def _checked(path: object, vertices: np.ndarray, faces: np.ndarray) -> MeshSequence:
    if vertices.ndim != 3 or vertices.shape[2] != 3 or faces.shape[1:] != (3,) or not faces.size:
        raise ValueError(f"{path} must hold vertices (F, V, 3) and faces (T, 3), got {vertices.shape}, {faces.shape}")
    if not np.isfinite(vertices).all() or faces.min() < 0 or faces.max() >= vertices.shape[1]:
        raise ValueError(f"{path} has vertices that are not finite, or faces that name a vertex it does not have")
    return MeshSequence(vertices, faces.astype(int))


class MeshFiles:
    """A source of scenes: scans of random frames of one of the files, stretched and perhaps mirrored."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths, self._read = paths, lru_cache(16)(read_mesh_sequence)

    def __call__(self, rng: Generator, count: int = 8) -> list[PosedScan]:
        vertices, faces = self._read(self.paths[rng.integers(len(self.paths))])
        span = _NEARBY_FRAMES if rng.random() < 0.6 else len(vertices)
        frames = (rng.integers(len(vertices)) + rng.integers(span, size=count)) % len(vertices)
        stretch = rng.lognormal(0, 0.1, 3) * [rng.choice([-1, 1]), 1, 1]
        return scene_sequence(rng, MeshSequence(vertices[frames] * stretch, faces[:, :: int(np.sign(stretch[0]))]))
