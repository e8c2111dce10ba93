"""Rigid objects as meshes, which the simulator's sensors scan."""

from pathlib import Path

import numpy as np
from numpy.random import Generator

from malca.datasets.archives import read_arrays
from malca.simulation import campaigns
from malca.simulation.objects import unit_sized
from malca.simulation.posed import PosedScan
from malca.simulation.scenes import run_campaign
from malca.simulation.shapes import Mesh

_CAMPAIGNS = campaigns.object_by_range_scanner, campaigns.model_and_views, campaigns.table_by_depth_camera


def read_objects(path: Path) -> list[Mesh]:
    """The meshes of an ``.npz`` with ``NAME/vertices`` ``(V, 3)`` and ``NAME/faces`` ``(T, 3)`` for each."""
    arrays, meshes = read_arrays(path), []
    for name in sorted(key.removesuffix("/vertices") for key in arrays if key.endswith("/vertices")):
        vertices, faces = arrays[f"{name}/vertices"].astype(float), arrays.get(f"{name}/faces", np.empty(0))
        shaped = vertices.shape[1:] == faces.shape[1:] == (3,) and faces.size and faces.dtype.kind in "iu"
        if not (shaped and np.isfinite(vertices).all() and 0 <= faces.min() < faces.max() < len(vertices)):
            raise ValueError(f"{name} in {path} needs finite vertices (V, 3), and faces (T, 3) that are rows of them")
        meshes.append(unit_sized(vertices[faces]))
    if not meshes:
        raise ValueError(f"{path} holds no arrays named NAME/vertices and NAME/faces")
    return meshes


class MeshObjects:
    """A source of scenes: one of the meshes, stretched and perhaps mirrored, scanned alone or on a table."""

    def __init__(self, path: Path) -> None:
        self.paths, self.meshes = [path], read_objects(path)

    def __call__(self, rng: Generator, count: int = 8) -> list[PosedScan]:
        def campaign(rng: Generator) -> campaigns.Shots:
            mesh = self.meshes[rng.integers(len(self.meshes))] * rng.lognormal(0, 0.2, 3) * [rng.choice([-1, 1]), 1, 1]
            return _CAMPAIGNS[rng.integers(len(_CAMPAIGNS))](rng, unit_sized(mesh))

        return run_campaign(rng, campaign, count, least_points=1500)
