"""Fitting the verifier on the candidates that the search really meets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from malca.config.search import SearchConfig
from malca.geometry.scale import shared_voxel_size
from malca.geometry.transforms import transform
from malca.matching.hypotheses import distinct_poses
from malca.nn.scorer import Scorer
from malca.registrar import MaLCARegistrar
from malca.rigid.search import Round, search_rounds
from malca.scans.pair import ScanPair
from malca.simulation.posed import Mixture, PosedScan
from malca.training.scenes import draw_scene
from malca.training.scorers import fit_scorer

_RIGHT_WITHIN = 4.0  # voxels, root mean square over the true overlap
_SCANS, _STRANGERS = 5, 2
_DEEPER = 0.55  # how many scenes go on to the next attempt, for each that stops at this one
_SETTLED = 0.99
_STEPS = 800  # more overfit the later attempts, of which there are few


def fit_verifier(registrar: MaLCARegistrar, sources: Mixture, scenes: int, seed: int) -> None:
    examples: list[tuple[dict[str, Tensor], Tensor]] = []
    strangers = draw_scene(sources, np.random.default_rng([seed, 3]))
    for number in trange(scenes, unit="scene", desc="verifier", disable=None):
        scans = draw_scene(sources, np.random.default_rng([seed, 6, number]))
        examples += scene_examples(registrar, scans, strangers, np.random.default_rng([seed, 7, number]))
        strangers = scans
    evidence, labels = zip(*examples, strict=True)
    fit_to_even_odds(registrar.verifier, list(evidence), torch.cat(labels), seed)


def fit_to_even_odds(verifier: Scorer, evidence: list[dict[str, Tensor]], labels: Tensor, seed: int) -> None:
    """Most simulated pairs have a right candidate. Of a caller's pair, no more than even odds are assumed."""
    fit_scorer(verifier, evidence, labels, choice_loss, seed, _STEPS)
    with torch.no_grad():
        verifier.linear.bias.sub_((labels > 0).any(1).float().mean().clamp(0.5, 0.9).logit())


def choice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """``labels`` is 1 for a right candidate, 0 for a wrong one and -1 for padding. Else "none" should win."""
    log_chances = F.pad(logits.masked_fill(labels < 0, -torch.inf), (0, 1)).log_softmax(-1)
    right = torch.cat([labels > 0, (labels <= 0).all(-1, keepdim=True)], -1)
    return -log_chances.masked_fill(~right, -torch.inf).logsumexp(-1).mean()


@torch.no_grad()
def scene_examples(
    registrar: MaLCARegistrar, scans: list[PosedScan], strangers: list[PosedScan], rng: np.random.Generator
) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
    """Evidence and labels of each attempt's scales, on pairs of the ``scans`` and on a few with ``strangers``."""
    count, displaced = min(len(scans), _SCANS), rng.random() < 0.4
    scans = [_displaced(rng, scan) if displaced else scan for scan in (*scans[:count], strangers[0])]
    clouds = [registrar.prepare(scan.points) for scan in scans]
    size = shared_voxel_size([cloud.own_size for cloud in clouds[:count]])
    foreign = [(i, count) for i in range(count) if 0.5 < clouds[count].own_size / size < 2][:_STRANGERS]
    search, encoder = registrar.config.pose_search, registrar.encoder()
    search = replace(search, attempts=tuple(replace(attempt, least_support=0) for attempt in search.attempts))
    # Most pairs are decided at the first attempt, which is also the cheapest. Pairs share their scans' encodings.
    depth = (
        rng.choice(len(search.attempts), p=(shares := _DEEPER ** np.arange(len(search.attempts))) / shares.sum()) + 1
    )
    for i, j in [*combinations(range(count), 2), *foreign]:
        truth = torch.from_numpy(scans[i].transform_to(scans[j])) if j < count else None
        rounds = search_rounds(ScanPair(clouds[i], clouds[j], size, encoder), registrar.verifier, None, search)
        for found in islice(rounds, depth):
            yield _example(found, search, truth, size)
            if found.candidates.chances[0] > _SETTLED:
                break


def _displaced(rng: np.random.Generator, scan: PosedScan) -> PosedScan:
    """The scan with its origin anywhere near it."""
    shift = np.eye(4)
    shift[:3, 3] = scan.points.mean(0) + rng.normal(size=3) * scan.points.std(0).max() * rng.uniform(1, 6)
    return PosedScan(scan.points - shift[:3, 3], scan.pose @ shift, None)


def _example(
    found: Round, search: SearchConfig, truth: Tensor | None, voxel_size: float
) -> tuple[dict[str, Tensor], Tensor]:
    matched = found.candidates.matched
    points, voxel = matched.source.level.points, voxel_size / matched.voxel_size
    most = max(each.finalists for each in search.attempts)
    rows = distinct_poses(found.finalists, found.evidence["inliers"].mean(0), points, most, search.same_pose * voxel)
    labels = torch.zeros(len(rows))
    if truth is not None:
        true_places = transform(matched.to_working(truth), points)
        shared = matched.target.surface.tree.query(true_places, 1, 1.5)[1][:, 0] >= 0
        errors = (transform(found.finalists[rows], points[shared]) - true_places[shared]).square().sum(-1).mean(1)
        labels = (errors.sqrt() < _RIGHT_WITHIN * voxel).float()
    padded = rows[torch.arange(most) % len(rows)]
    evidence = {name: values[:, padded] for name, values in found.evidence.items()}
    return evidence, F.pad(labels, (0, most - len(rows)), value=-1).expand(matched.scales, -1)
