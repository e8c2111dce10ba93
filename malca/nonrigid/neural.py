"""The three back ends that fit a small network to one pair: NSFP, Nerfies and NDP. They share one loop."""

import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from malca._tensors import gather
from malca.geometry.transforms import invert, rotate, rotation_from_vector, transform
from malca.matching.correspondences import Correspondences
from malca.nonrigid.surface_pair import Deformation, SurfacePair, trust
from malca.ops.neighbors import NeighborIndex

_METRE = 50.0  # voxels; the methods' own constants are for shapes about 2 m across
_WIDTH, _SAMPLES, _PATIENCE = 128, 400, 40
_CHAMFER_WEIGHT, _CHAMFER_REACH = 0.1, 2.0  # beside matches


class _Stage(nn.Module):
    """An MLP of the encoded position, which gives each point a shift or a rigid motion. It starts as the identity."""

    frequencies: Tensor

    def __init__(self, octaves: list[float], depth: int, *, raw: bool, turns: bool, seed: int = 0) -> None:
        super().__init__()
        self.raw, self.turns, self.opened = raw, turns, 1.0
        self.register_buffer("frequencies", 2 ** torch.tensor(octaves))
        sizes, generator = [3 * raw + 6 * len(octaves), *[_WIDTH] * depth], torch.Generator().manual_seed(seed)
        self.weights = nn.ParameterList(
            torch.randn(a, b, generator=generator) * math.sqrt(2 / a) for a, b in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(_WIDTH) for _ in range(depth))
        self.head = nn.Parameter(torch.zeros(_WIDTH, 6))

    def forward(self, points: Tensor) -> Tensor:
        bands = len(self.frequencies)
        fade = (self.opened * bands - torch.arange(bands, device=points.device)).clamp(0, 1)
        angles, gains = points[..., None] * self.frequencies, (1 - (math.pi * fade).cos()) / 2
        x = torch.cat(
            [points[:, : 3 * self.raw], (gains * angles.sin()).flatten(1), (gains * angles.cos()).flatten(1)], 1
        )
        for weight, bias in zip(self.weights, self.biases, strict=True):
            x = torch.addmm(bias, x, weight).relu()
        turn, shift = (x @ self.head / 10).split(3, 1)
        return shift + ((rotation_from_vector(turn) * points[:, None]).sum(-1) if self.turns else points)


def nsfp(surfaces: SurfacePair, correspondences: Correspondences) -> Deformation:
    """Neural scene flow prior (Li et al. 2021): one deep MLP from position to flow."""
    return _fit(surfaces, correspondences, lambda: [_Stage([], 8, raw=True, turns=False)], steps=300, rate=3e-3)


def nerfies(surfaces: SurfacePair, correspondences: Correspondences) -> Deformation:
    """Nerfies (Park et al. 2021): a field of rigid motions, whose finer frequencies fade in."""
    octaves = [math.log2(math.pi) + k - 3 for k in range(6)]
    return _fit(
        surfaces, correspondences, lambda: [_Stage(octaves, 7, raw=True, turns=True)], steps=300, rate=3e-3, fade=True
    )


def ndp(surfaces: SurfacePair, correspondences: Correspondences) -> Deformation:
    """Neural deformation pyramid (Li and Harada 2022): one small MLP for each frequency, from low to high."""

    def stages() -> list[_Stage]:
        return [_Stage([level - 3.0], 3, raw=False, turns=True, seed=level) for level in range(6)]

    return _fit(surfaces, correspondences, stages, steps=80, rate=1e-2)


@torch.inference_mode(False)
def _fit(
    surfaces: SurfacePair,
    correspondences: Correspondences,
    make: Callable[[], list[_Stage]],
    steps: int,
    rate: float,
    fade: bool = False,
) -> Deformation:
    """The stages are fitted in turn, in the source's frame, after a rigid fit has brought the target there."""
    pose, surface = surfaces.rigid_fit(correspondences), surfaces.samples[0]
    target, goals = (transform(invert(pose), x) / _METRE for x in (surfaces.target.points, correspondences.target))
    probes = torch.cat([surface.new_zeros(1, 3), torch.eye(3).to(surface)]) / 2
    points, ends = (surface + probes[:, None]) / _METRE, correspondences.source / _METRE
    for stage in make():
        _optimize(
            stage.to(surface.device),
            points[0, : len(surfaces.source.points)],
            target,
            Correspondences(ends, goals, trust(correspondences)),
            steps,
            rate,
            fade,
        )
        with torch.no_grad():
            points, ends = stage(points.flatten(0, 1)).view_as(points), stage(ends)
    slopes = 2 * _METRE * rotate(pose, points[1:] - points[0])
    return Deformation(transform(pose, _METRE * points[0]), slopes.permute(1, 2, 0))


@torch.enable_grad()
def _optimize(
    stage: _Stage, source: Tensor, target: Tensor, correspondences: Correspondences, steps: int, rate: float, fade: bool
) -> None:
    generator, index = torch.Generator().manual_seed(0), NeighborIndex(target)
    optimizer, best, waited = torch.optim.Adam(stage.parameters(), fused=True), math.inf, 0

    def sample(count: int) -> Tensor:
        return torch.randperm(count, generator=generator)[:_SAMPLES].to(source.device)

    for step in range(steps):
        stage.opened = min(1, step / (0.6 * steps)) if fade else 1
        optimizer.param_groups[0]["lr"] = rate * min(1, (step + 1) / 10, 2 * (1 - step / steps))
        rows, chosen = sample(len(source)), sample(len(correspondences.source))
        moved, ends = stage(torch.cat([source[rows], correspondences.source[chosen]])).split([len(rows), len(chosen)])
        outward = (moved - gather(target, index.query(moved)[1][:, 0])).norm(dim=1)
        if len(chosen):  # the views may overlap only in part, so far points are left to the matches
            loss = (correspondences.weights[chosen] * (ends - correspondences.target[chosen]).norm(dim=1)).mean()
            loss = loss + _CHAMFER_WEIGHT * outward.clamp(max=_CHAMFER_REACH / _METRE).mean()
        else:
            others = target[sample(len(target))]
            inward = (others - gather(moved, NeighborIndex(moved).query(others)[1][:, 0])).norm(dim=1)
            loss = outward.mean() + inward.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        best, waited = (loss.item(), 0) if loss.item() < best else (best, waited + 1)
        if waited > _PATIENCE and stage.opened == 1:
            break
