"""Fitting the verifier on the candidates that the search really meets."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from malca.geometry.scale import shared_voxel_size
from malca.geometry.transforms import transform
from malca.matching.hypotheses import distinct_poses
from malca.registrar import MaLCARegistrar
from malca.rigid.search import ATTEMPTS, THOROUGH
from malca.scans.frame import pose_to_working
from malca.scans.pair import SAME_POSE, Effort, Pairing
from malca.simulation.posed import Mixture, PosedScan
from malca.training.examples import draw_survey
from malca.training.scorers import fit_scorer

_RIGHT_WITHIN = 3.5  # voxels, root mean square over the true overlap
_SCANS, _LATER_LOOKS = 6, 0.4


def fit_verifier(registrar: MaLCARegistrar, sources: Mixture, surveys: int, seed: int) -> None:
    examples: list[tuple[Tensor, Tensor]] = []
    strangers = draw_survey(sources, np.random.default_rng([seed, 3]))
    for number in trange(surveys, unit="survey", desc="verifier", disable=None):
        scans = draw_survey(sources, np.random.default_rng([seed, 6, number]))
        examples += survey_examples(registrar, scans, strangers, np.random.default_rng([seed, 7, number]))
        strangers = scans
    evidence, labels = map(torch.stack, zip(*examples, strict=True))
    fit_scorer(registrar.verifier, evidence, labels, choice_loss, seed)


def choice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """``labels`` is 1 for a right candidate, 0 for a wrong one and -1 for padding. Else "none" should win."""
    log_chances = F.pad(logits.masked_fill(labels < 0, -torch.inf), (0, 1)).log_softmax(-1)
    right = torch.cat([labels > 0, (labels <= 0).all(-1, keepdim=True)], -1)
    return -log_chances.masked_fill(~right, -torch.inf).logsumexp(-1).mean()


@torch.no_grad()
def survey_examples(
    registrar: MaLCARegistrar, scans: list[PosedScan], strangers: list[PosedScan], rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Evidence and labels for pairs of the ``scans``, and for some with ``strangers`` from another scene."""
    count, displaced = min(len(scans), _SCANS), rng.random() < 0.5
    scans = [_displaced(rng, scan) if displaced else scan for scan in (*scans[:count], *strangers[:2])]
    clouds = [registrar.prepare(scan.points) for scan in scans]
    size = shared_voxel_size([cloud.own_size for cloud in clouds[:count]])
    own = rng.permutation(list(combinations(range(count), 2))).tolist()
    foreign = [(i, j) for i in range(count) for j in range(count, len(scans)) if 0.5 < clouds[j].own_size / size < 2]
    # Most pairs are decided at the first look, which is also the cheapest.
    looks = [(ATTEMPTS[0], own + foreign)]
    if rng.random() < _LATER_LOOKS:
        looks.append((ATTEMPTS[rng.integers(1, len(ATTEMPTS))], own[:8] + foreign[::2][:3]))
    for attempt, pairs in looks:
        for i, j in pairs:
            pairing = registrar.pair_at(clouds[i], clouds[j], size, attempt.scale, attempt.viewpoints)
            truth = torch.from_numpy(scans[i].transform_to(scans[j])) if j < count else None
            yield _example(pairing, attempt.effort, truth)


def _displaced(rng: np.random.Generator, scan: PosedScan) -> PosedScan:
    """The scan with its origin anywhere near it."""
    shift = np.eye(4)
    shift[:3, 3] = scan.points.mean(0) + rng.normal(size=3) * scan.points.std(0).max() * rng.uniform(1, 6)
    return PosedScan(scan.points - shift[:3, 3], scan.pose @ shift, None)


def _example(pairing: Pairing, effort: Effort, truth: Tensor | None) -> tuple[Tensor, Tensor]:
    points = pairing.source.level.points
    poses = pairing.propose(effort._replace(least_support=0), points.new_empty(0, 4, 4))
    poses = poses[distinct_poses(poses, pairing.match_set.inliers(poses).sum(1), points, len(poses), SAME_POSE)]
    labels = torch.zeros(len(poses))
    if truth is not None:
        true_places = transform(pose_to_working(truth, pairing.source.frame, pairing.target.frame), points)
        shared = pairing.target.surface.tree.query(true_places, 1, 1.5)[1][:, 0] >= 0
        errors = (transform(poses, points[shared]) - true_places[shared]).square().sum(-1).mean(1).sqrt()
        labels = (errors < _RIGHT_WITHIN).float()
    rows = torch.arange(THOROUGH.finalists) % len(poses)
    return pairing.evidence(poses)[rows], F.pad(labels, (0, len(rows) - len(poses)), value=-1)
