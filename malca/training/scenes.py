"""Turns posed scans into scenes to train on. Each is a pure function of the seed and its number."""

import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from malca.geometry.mesh import Mesh
from malca.geometry.normals import facing
from malca.geometry.outside import Outside, find_outside, turned_outward
from malca.geometry.pyramid import Pyramid, build_pyramid
from malca.geometry.scale import shared_voxel_size, voxel_size_for
from malca.geometry.strays import without_strays
from malca.nn.kpfcn import BackboneConfig
from malca.ops.neighbors import NeighborIndex
from malca.scans.frame import Frame, normalize
from malca.simulation.posed import Mixture, PosedScan
from malca.training.losses import Partners, find_partners
from malca.training.recipe import Recipe
from malca.training.truth import TrueWarp, known_pairs

_LEAST_OVERLAP = 0.08
_COARSE, _WITH_FACES = 1.5, 0.75
_SCENES_AHEAD = 8  # for each worker; some scenes take ten times as long as most


class PairTruth(NamedTuple):
    overlap: float
    places: Tensor  # of the source's matching level, in the target's frame
    partners: tuple[Partners, Partners]  # of the source's points, and of the target's


class Scene(NamedTuple):
    pyramids: list[Pyramid]
    facings: list[list[Tensor]]  # of each scan's levels, when its sensor's place is told
    parts: list[Tensor | None]  # each matching point's body part and side, for the scans that have them
    pairs: dict[tuple[int, int], PairTruth]

    def pyramid(self, scan: int, sensor_told: bool) -> Pyramid:
        levels = zip(self.pyramids[scan], self.facings[scan], strict=True)
        return tuple(replace(level, facing=told) if sensor_told else level for level, told in levels)

    def to(self, device: torch.device) -> "Scene":
        """The labels stay: a step joins them first, and moves them at once."""
        return self._replace(
            pyramids=[tuple(level.to(device) for level in pyramid) for pyramid in self.pyramids],
            facings=[[level.to(device) for level in levels] for levels in self.facings],
        )


def draw_scene(sources: Mixture, rng: Generator) -> list[PosedScan]:
    shares = np.array([share for _, share in sources])
    return sources[rng.choice(len(sources), p=shares / shares.sum())][0](rng)


@dataclass
class Scenes(Dataset[Scene]):
    sources: Mixture
    backbone: BackboneConfig
    points: int
    recipe: Recipe
    seed: int

    def __getitem__(self, number: int) -> Scene:
        rng = np.random.default_rng([self.seed, 1, number])
        for _ in range(100):
            scans = draw_scene(self.sources, rng)
            scene = self._prepare(rng, [_turned(rng, scan) for scan in scans] if self.recipe.augment else scans)
            if scene.pairs:
                return scene
        raise ValueError(f"found no scans that overlap by {_LEAST_OVERLAP:.0%}; are the poses right?")

    def made_ahead(self, first: int, workers: int) -> Iterator[tuple[int, Scene]]:
        """The scenes from ``first`` on with their numbers, made in that many processes."""
        loader = DataLoader(
            self, None, sampler=count(first), num_workers=workers, collate_fn=_packed, prefetch_factor=_SCENES_AHEAD
        )
        return enumerate(map(pickle.loads, loader), first)

    def _prepare(self, rng: Generator, scans: list[PosedScan]) -> Scene:
        clouds = [without_strays(torch.from_numpy(scan.points)) for scan in scans]
        sizes = [voxel_size_for(cloud, self.points) for cloud in clouds]
        outsides = [_outside(rng, *each) for each in zip(scans, clouds, sizes, strict=True)]
        finer = self.recipe.whole_budget**-0.5
        voxel_size = shared_voxel_size(
            [size * finer if out else size for size, out in zip(sizes, outsides, strict=True)]
        )
        if self.recipe.augment:
            voxel_size *= rng.lognormal(0.05, 0.13)
            if self.recipe.coarse_share and rng.random() < self.recipe.coarse_share:
                voxel_size *= _COARSE
            if jitter := self.recipe.jitter * voxel_size:
                clouds = [cloud + torch.from_numpy(rng.uniform(-0.5, 0.5, cloud.shape)) * jitter for cloud in clouds]
        normalized = [normalize(cloud, voxel_size) for cloud in clouds]
        clouds, frames = [cloud for cloud, _ in normalized], [frame for _, frame in normalized]
        pyramids = [build_pyramid(cloud, self.backbone.neighbors, self.backbone.upsample_neighbors) for cloud in clouds]
        for i, outside in enumerate(outsides):
            if outside:
                pyramids[i] = turned_outward(pyramids[i], frames[i].to_working(outside.points), outside.normals)
        matching = [pyramid[self.backbone.output_level].points for pyramid in pyramids]
        facings = [_facings(rng, *each) for each in zip(scans, frames, pyramids, strict=True)]
        indexes = [NeighborIndex(pyramid[0].points) for pyramid in pyramids]
        pairs, cell = {}, 2.0**self.backbone.output_level
        for i, j in known_pairs(scans):
            if scans[i].flows is None and len(clouds[j]) > len(clouds[i]):
                i, j = j, i  # the overlap is the larger cloud's
            warp = TrueWarp(scans, i, j, frames[i], frames[j])
            _, rows = indexes[j].query(warp(pyramids[i][0].points[::8]), 1, 1.0)
            if (overlap := float((rows >= 0).float().mean())) >= _LEAST_OVERLAP:
                places = warp(matching[i])
                pairs[i, j] = PairTruth(overlap, places, find_partners(places / cell, matching[j] / cell))
        return Scene(pyramids, facings, list(map(_parts, scans, frames, matching)), pairs)


def _facings(rng: Generator, scan: PosedScan, frame: Frame, pyramid: Pyramid) -> list[Tensor]:
    if scan.viewpoint is None:
        return [level.facing for level in pyramid]
    viewpoint = frame.to_working(torch.from_numpy(scan.viewpoint)) + torch.from_numpy(rng.normal(0, 2, 3)).float()
    return [facing(level.points, level.normals, viewpoint) for level in pyramid]


def _outside(rng: Generator, scan: PosedScan, cloud: Tensor, voxel_size: float) -> Outside | None:
    """Users' whole shapes come with faces or without."""
    if scan.mesh is None:
        return None
    mesh = Mesh(*map(torch.tensor, (scan.mesh[0], scan.mesh[1].copy()))) if rng.random() < _WITH_FACES else None
    return find_outside(cloud, mesh, cloud.mean(0), voxel_size)


def _parts(scan: PosedScan, frame: Frame, points: Tensor) -> Tensor | None:
    if scan.parts is None:
        return None
    nearest = NeighborIndex(frame.to_working(torch.from_numpy(scan.points[::4]))).query(points)[1][:, 0]
    return torch.from_numpy(scan.parts[::4])[nearest]


def _turned(rng: Generator, scan: PosedScan) -> PosedScan:
    turn = np.eye(4)
    turn[:3, :3] = Rotation.random(rng=rng).as_matrix()
    return scan.reframed(turn)


def _packed(scene: Any) -> bytes:
    """As arrays: torch would send each of a scene's hundreds of tensors through a file of its own."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.dispatch_table = {Tensor: lambda tensor: (torch.from_numpy, (tensor.numpy(),))}
    pickler.dump(scene)
    return buffer.getvalue()
