"""Fitting the viewpoint finder."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from malca.geometry.pyramid import Pyramid
from malca.geometry.scale import voxel_size_for
from malca.geometry.strays import without_strays
from malca.nn.kpfcn import KPFCN
from malca.scans.frame import normalize
from malca.scans.viewpoint import ViewpointFinder
from malca.scans.visibility import Visibility
from malca.simulation.posed import Mixture
from malca.training.scenes import draw_scene
from malca.training.scorers import fit_scorer

_NEAR = 0.3  # of the typical range


def fit_viewpoint_finder(
    finder: ViewpointFinder,
    backbone: KPFCN,
    points: int,
    sources: Mixture,
    scenes: int,
    seed: int,
) -> None:
    """Learns from the positions that its own search tries, in three rounds, and from the true one."""
    rng = np.random.default_rng([seed, 2])
    statistics, labels = [], []
    for number in trange(scenes, unit="scene", desc="viewpoints", disable=None):
        for scan in draw_scene(sources, rng)[:4]:
            cloud = without_strays(torch.from_numpy(scan.points))
            viewpoint = None if scan.viewpoint is None else torch.from_numpy(scan.viewpoint)
            cloud, frame = normalize(cloud, voxel_size_for(cloud, points) * rng.lognormal(0.15, 0.28))
            example = _example(
                finder, backbone.build_pyramid(cloud), None if viewpoint is None else frame.to_working(viewpoint), rng
            )
            statistics.append(example[0])
            labels.append(example[1])
        if number + 1 in (scenes // 8, scenes // 2, scenes):
            fit_scorer(finder.scorer, statistics, torch.cat(labels), F.binary_cross_entropy_with_logits, seed)


@torch.no_grad()
def _example(
    finder: ViewpointFinder, pyramid: Pyramid, viewpoint: Tensor | None, rng: np.random.Generator
) -> tuple[dict[str, Tensor], Tensor]:
    cloud = Visibility(pyramid)
    tried, chances = finder.search(cloud)
    candidates = tried[torch.cat([chances.topk(10).indices, torch.from_numpy(rng.choice(len(tried), 30))])]
    if viewpoint is None:
        return cloud.statistics(candidates), torch.zeros(len(candidates))
    reach = _NEAR * (pyramid[1].points - viewpoint).norm(dim=-1).median()
    jitter = torch.from_numpy(rng.normal(size=(5, 3))).float() * torch.tensor([0, 0.1, 0.3, 0.6, 1])[:, None]
    candidates = torch.cat([candidates, viewpoint + reach * jitter])
    return cloud.statistics(candidates), (-((candidates - viewpoint) / reach).square().sum(-1)).exp()
