"""Turns surveys into training batches. Every batch is a pure function of the seed and the step."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor

from malca.frame import normalize, pose_to_working
from malca.geometry.pyramid import Pyramid, seen_from
from malca.geometry.scale import shared_voxel_size, voxel_size_for
from malca.geometry.transforms import transform
from malca.network import PairBatch
from malca.nn.kpfcn import KPFCN
from malca.ops.neighbors import NeighborIndex
from malca.posed import PosedScan

SurveySource = Callable[[Generator], list[PosedScan]]

_LEAST_OVERLAP = 0.08
_USES_PER_SURVEY = 5
_SURVEYS_IN_USE = 200


class _Survey(NamedTuple):
    pyramids: list[Pyramid]
    viewpoints: list[Tensor | None]
    poses: dict[tuple[int, int], Tensor]
    overlaps: dict[tuple[int, int], float]


def draw_survey(sources: Sequence[tuple[SurveySource, float]], rng: Generator) -> list[PosedScan]:
    shares = np.array([share for _, share in sources])
    return sources[rng.choice(len(sources), p=shares / shares.sum())][0](rng)


class BatchStream:
    """Draws from a sliding window of surveys: making one costs more than a step, so each is used a few times."""

    def __init__(
        self, sources: Sequence[tuple[SurveySource, float]], backbone: KPFCN, points: int, pairs: int, seed: int
    ) -> None:
        self.sources, self.backbone, self.points, self.pairs, self.seed = sources, backbone, points, pairs, seed
        self._survey = lru_cache(int(1.5 * _SURVEYS_IN_USE))(self._make_survey)

    def __getitem__(self, step: int) -> tuple[PairBatch, Tensor]:
        """A batch and its true poses ``(pairs, 4, 4)``, in voxels."""
        rng = np.random.default_rng([self.seed, 0, step])
        survey = self._survey(
            step // _USES_PER_SURVEY + int(rng.integers(min(_SURVEYS_IN_USE, 1 + step // _USES_PER_SURVEY + 20)))
        )
        pairs = self._choose_pairs(rng, survey.overlaps)
        scans = sorted({scan for pair in pairs for scan in pair})
        # The weights must serve scans with a known sensor position, without one, and one of each.
        known = rng.random(len(scans)) < rng.choice([0, 0.5, 1], p=[0.3, 0.2, 0.5])
        batch = PairBatch(
            [
                seen_from(survey.pyramids[i], survey.viewpoints[i] if told else None)
                for i, told in zip(scans, known, strict=True)
            ],
            [(scans.index(source), scans.index(target)) for source, target in pairs],
        )
        return batch, torch.stack([survey.poses[pair] for pair in pairs])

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

    def _make_survey(self, number: int) -> _Survey:
        rng = np.random.default_rng([self.seed, 1, number])
        for _ in range(100):
            survey = self._prepare(rng, [_turned(rng, scan) for scan in draw_survey(self.sources, rng)])
            if survey.overlaps:
                return survey
        raise ValueError(f"found no scans that overlap by {_LEAST_OVERLAP:.0%}; are the poses right?")

    def _prepare(self, rng: Generator, scans: list[PosedScan]) -> _Survey:
        clouds = [torch.from_numpy(scan.points) for scan in scans]
        voxel_size = shared_voxel_size([voxel_size_for(cloud, self.points) for cloud in clouds]) * rng.lognormal(
            0.05, 0.13
        )
        clouds, frames = zip(*(normalize(cloud, voxel_size) for cloud in clouds), strict=True)  # type: ignore[assignment]
        pyramids = [self.backbone.build_pyramid(cloud) for cloud in clouds]
        viewpoints = [
            None
            if scan.viewpoint is None
            else frame.to_working(torch.from_numpy(scan.viewpoint)) + torch.from_numpy(rng.normal(0, 2, 3)).float()
            for scan, frame in zip(scans, frames, strict=True)
        ]
        indexes = [NeighborIndex(pyramid[0].points) for pyramid in pyramids]
        poses, overlaps = {}, {}
        for pair in combinations(range(len(scans)), 2):
            i, j = sorted(pair, key=lambda scan: -len(clouds[scan]))
            pose = pose_to_working(torch.from_numpy(scans[i].transform_to(scans[j])), frames[i], frames[j])
            _, rows = indexes[j].query(transform(pose, pyramids[i][0].points[::8]), 1, 1.0)
            if (overlap := float((rows >= 0).float().mean())) >= _LEAST_OVERLAP:
                poses[i, j], overlaps[i, j] = pose, overlap
        return _Survey(pyramids, viewpoints, poses, overlaps)


def _turned(rng: Generator, scan: PosedScan) -> PosedScan:
    turn = np.eye(4)
    turn[:3, :3] = Rotation.random(rng=rng).as_matrix()
    return PosedScan(
        scan.points @ turn[:3, :3], scan.pose @ turn, None if scan.viewpoint is None else scan.viewpoint @ turn[:3, :3]
    )
