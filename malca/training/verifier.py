"""Fitting the verifier on the candidates that the search really meets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from malca.config.search import Attempt, SearchConfig
from malca.geometry.scale import shared_voxel_size
from malca.geometry.transforms import transform
from malca.matching.hypotheses import distinct_poses
from malca.registrar import MaLCARegistrar
from malca.rigid.evidence import gather_evidence
from malca.rigid.finalists import propose_finalists
from malca.scans.frame import pose_to_working
from malca.scans.matched import MatchedPair
from malca.scans.pair import ScanPair
from malca.simulation.posed import Mixture, PosedScan
from malca.training.examples import draw_survey
from malca.training.scorers import fit_scorer

_RIGHT_WITHIN = 3.5  # voxels, root mean square over the true overlap
_SCANS, _LATER_ATTEMPTS = 6, 0.4


def fit_verifier(registrar: MaLCARegistrar, sources: Mixture, surveys: int, seed: int) -> None:
    examples: list[tuple[dict[str, Tensor], Tensor]] = []
    strangers = draw_survey(sources, np.random.default_rng([seed, 3]))
    for number in trange(surveys, unit="survey", desc="verifier", disable=None):
        scans = draw_survey(sources, np.random.default_rng([seed, 6, number]))
        examples += survey_examples(registrar, scans, strangers, np.random.default_rng([seed, 7, number]))
        strangers = scans
    evidence, labels = zip(*examples, strict=True)
    fit_scorer(registrar.verifier, list(evidence), torch.cat(labels), choice_loss, seed)


def choice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """``labels`` is 1 for a right candidate, 0 for a wrong one and -1 for padding. Else "none" should win."""
    log_chances = F.pad(logits.masked_fill(labels < 0, -torch.inf), (0, 1)).log_softmax(-1)
    right = torch.cat([labels > 0, (labels <= 0).all(-1, keepdim=True)], -1)
    return -log_chances.masked_fill(~right, -torch.inf).logsumexp(-1).mean()


@torch.no_grad()
def survey_examples(
    registrar: MaLCARegistrar, scans: list[PosedScan], strangers: list[PosedScan], rng: np.random.Generator
) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
    """Evidence and labels for pairs of the ``scans``, and for some with ``strangers`` from another scene."""
    count, displaced = min(len(scans), _SCANS), rng.random() < 0.5
    scans = [_displaced(rng, scan) if displaced else scan for scan in (*scans[:count], *strangers[:2])]
    clouds = [registrar.prepare(scan.points) for scan in scans]
    size = shared_voxel_size([cloud.own_size for cloud in clouds[:count]])
    own = rng.permutation(list(combinations(range(count), 2))).tolist()
    foreign = [(i, j) for i in range(count) for j in range(count, len(scans)) if 0.5 < clouds[j].own_size / size < 2]
    search = registrar.config.pose_search
    # Most pairs are decided at the first attempt, which is also the cheapest.
    rounds = [(search.attempts[0], own + foreign)]
    if rng.random() < _LATER_ATTEMPTS:
        rounds.append((search.attempts[rng.integers(1, len(search.attempts))], own[:8] + foreign[::2][:3]))
    encoder = registrar.encoder()
    for attempt, pairs in rounds:
        for i, j in pairs:
            matched = ScanPair(clouds[i], clouds[j], size, encoder).match(attempt.scale, attempt.viewpoints)
            truth = torch.from_numpy(scans[i].transform_to(scans[j])) if j < count else None
            yield _example(matched, attempt, search, truth)


def _displaced(rng: np.random.Generator, scan: PosedScan) -> PosedScan:
    """The scan with its origin anywhere near it."""
    shift = np.eye(4)
    shift[:3, 3] = scan.points.mean(0) + rng.normal(size=3) * scan.points.std(0).max() * rng.uniform(1, 6)
    return PosedScan(scan.points - shift[:3, 3], scan.pose @ shift, None)


def _example(
    matched: MatchedPair, attempt: Attempt, search: SearchConfig, truth: Tensor | None
) -> tuple[dict[str, Tensor], Tensor]:
    points = matched.source.level.points
    poses = propose_finalists(matched, replace(attempt, least_support=0), points.new_empty(0, 4, 4), search)
    poses = poses[distinct_poses(poses, matched.match_set.inliers(poses).sum(1), points, len(poses), search.same_pose)]
    labels = torch.zeros(len(poses))
    if truth is not None:
        true_places = transform(pose_to_working(truth, matched.source.frame, matched.target.frame), points)
        shared = matched.target.surface.tree.query(true_places, 1, 1.5)[1][:, 0] >= 0
        errors = (transform(poses, points[shared]) - true_places[shared]).square().sum(-1).mean(1).sqrt()
        labels = (errors < _RIGHT_WITHIN).float()
    rows = torch.arange(max(each.finalists for each in search.attempts)) % len(poses)
    evidence = {name: values[None, rows] for name, values in gather_evidence(matched, poses).items()}
    return evidence, F.pad(labels[None], (0, len(rows) - len(poses)), value=-1)
