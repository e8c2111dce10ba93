"""Turns scenes into training batches. Every batch is a pure function of the seed and the step."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from malca.geometry.mesh import Mesh
from malca.geometry.outside import Outside, find_outside, turned_outward
from malca.geometry.pyramid import Pyramid, seen_from
from malca.geometry.scale import shared_voxel_size, voxel_size_for
from malca.geometry.strays import without_strays
from malca.model.network import PairBatch
from malca.nn.kpfcn import KPFCN
from malca.ops.neighbors import NeighborIndex
from malca.scans.frame import Frame, normalize
from malca.simulation.posed import Mixture, PosedScan
from malca.training.recipe import Recipe
from malca.training.truth import TrueWarp, known_pairs

_LEAST_OVERLAP = 0.08
_COARSE, _WITH_FACES = 1.5, 0.75
_USES_PER_SCENE = 5
_SCENES_IN_USE = 200


class _Scene(NamedTuple):
    pyramids: list[Pyramid]
    viewpoints: list[Tensor | None]
    truths: dict[tuple[int, int], Tensor]
    overlaps: dict[tuple[int, int], float]
    parts: list[Tensor | None]


def draw_scene(sources: Mixture, rng: Generator) -> list[PosedScan]:
    shares = np.array([share for _, share in sources])
    return sources[rng.choice(len(sources), p=shares / shares.sum())][0](rng)


class BatchStream:
    """Draws from a sliding window of scenes: making one costs more than a step, so each is used a few times."""

    def __init__(self, sources: Mixture, backbone: KPFCN, points: int, recipe: Recipe, stream: int = 0) -> None:
        self.sources, self.backbone, self.points, self.recipe = sources, backbone, points, recipe
        self.pairs, self.seed = recipe.pairs, recipe.seed + (stream << 32)
        self._scene = lru_cache(int(1.5 * _SCENES_IN_USE))(self._make_scene)

    def __getitem__(self, step: int) -> tuple[PairBatch, list[Tensor]]:
        """A batch, and for each pair the true places of the source's matching level in the target's frame."""
        return self.with_parts(step)[:2]

    def with_parts(self, step: int) -> tuple[PairBatch, list[Tensor], list[Tensor | None]]:
        """Also, for each scan that has them, the body part and side of each point of its matching level."""
        rng = np.random.default_rng([self.seed, 0, step])
        scene = self._scene(
            step // _USES_PER_SCENE + int(rng.integers(min(_SCENES_IN_USE, 1 + step // _USES_PER_SCENE + 20)))
        )
        pairs = self._choose_pairs(rng, scene.overlaps)
        scans = sorted({scan for pair in pairs for scan in pair})
        # The weights must serve scans with a known sensor position, without one, and one of each.
        known = rng.random(len(scans)) < rng.choice([0, 0.5, 1], p=self.recipe.sensor_shares)
        batch = PairBatch(
            [
                seen_from(scene.pyramids[i], scene.viewpoints[i])
                if told and scene.viewpoints[i] is not None
                else scene.pyramids[i]
                for i, told in zip(scans, known, strict=True)
            ],
            [(scans.index(source), scans.index(target)) for source, target in pairs],
        )
        return batch, [scene.truths[pair] for pair in pairs], [scene.parts[i] for i in scans]

    def _choose_pairs(self, rng: Generator, overlaps: dict[tuple[int, int], float]) -> list[tuple[int, int]]:
        """Pairs among at most as many scans (two for one pair), with a leaning to low overlap."""
        waiting = sorted(overlaps, key=lambda pair: rng.exponential() * (0.25 + overlaps[pair]))
        chosen, scans = [waiting.pop(0)], set()
        while len(chosen) < self.pairs:
            scans |= set(chosen[-1])
            linked = [pair for pair in waiting if scans & set(pair) and len(scans | set(pair)) <= self.pairs]
            if not linked:
                break
            chosen.append(min(linked, key=lambda pair: not scans >= set(pair)))
            waiting.remove(chosen[-1])
        return chosen

    def _make_scene(self, number: int) -> _Scene:
        rng = np.random.default_rng([self.seed, 1, number])
        for _ in range(100):
            scans = draw_scene(self.sources, rng)
            scene = self._prepare(rng, [_turned(rng, scan) for scan in scans] if self.recipe.augment else scans)
            if scene.overlaps:
                return scene
        raise ValueError(f"found no scans that overlap by {_LEAST_OVERLAP:.0%}; are the poses right?")

    def _prepare(self, rng: Generator, scans: list[PosedScan]) -> _Scene:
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
        pyramids = [self.backbone.build_pyramid(cloud) for cloud in clouds]
        for i, outside in enumerate(outsides):
            if outside:
                pyramids[i] = turned_outward(pyramids[i], frames[i].to_working(outside.points), outside.normals)
        matching = [pyramid[self.backbone.config.output_level].points for pyramid in pyramids]
        viewpoints = [
            None
            if scan.viewpoint is None
            else frame.to_working(torch.from_numpy(scan.viewpoint)) + torch.from_numpy(rng.normal(0, 2, 3)).float()
            for scan, frame in zip(scans, frames, strict=True)
        ]
        indexes = [NeighborIndex(pyramid[0].points) for pyramid in pyramids]
        truths, overlaps = {}, {}
        for i, j in known_pairs(scans):
            if scans[i].flows is None and len(clouds[j]) > len(clouds[i]):
                i, j = j, i  # the overlap is the larger cloud's
            warp = TrueWarp(scans, i, j, frames[i], frames[j])
            _, rows = indexes[j].query(warp(pyramids[i][0].points[::8]), 1, 1.0)
            if (overlap := float((rows >= 0).float().mean())) >= _LEAST_OVERLAP:
                truths[i, j], overlaps[i, j] = warp(matching[i]), overlap
        return _Scene(pyramids, viewpoints, truths, overlaps, list(map(_parts, scans, frames, matching)))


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
