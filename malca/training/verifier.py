"""Fitting the verifier on the candidates that the search really meets."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from malca.frame import pose_to_working
from malca.geometry.scale import shared_voxel_size
from malca.geometry.transforms import transform
from malca.posed import Mixture, PosedScan
from malca.registrar import MaLCARegistrar
from malca.rigid.hypotheses import distinct_poses
from malca.rigid.pairing import SAME_POSE, Pairing
from malca.rigid.search import ATTEMPTS, THOROUGH
from malca.training.examples import draw_survey
from malca.training.scorers import fit_scorer

_RIGHT_WITHIN = 3.5  # voxels, root mean square over the true overlap
_PAIRS_PER_SURVEY, _STRANGERS_PER_SURVEY = 8, 2


def fit_verifier(registrar: MaLCARegistrar, sources: Mixture, surveys: int, seed: int) -> None:
    evidence, labels = zip(*collect_examples(registrar, sources, surveys, seed), strict=True)
    fit_scorer(registrar.verifier, torch.stack(evidence), torch.stack(labels), choice_loss, seed)


def choice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """``labels`` is 1 for a right candidate, 0 for a wrong one and -1 for padding. Else "none" should win."""
    log_chances = F.pad(logits.masked_fill(labels < 0, -torch.inf), (0, 1)).log_softmax(-1)
    right = torch.cat([labels > 0, (labels <= 0).all(-1, keepdim=True)], -1)
    return -log_chances.masked_fill(~right, -torch.inf).logsumexp(-1).mean()


@torch.no_grad()
def collect_examples(
    registrar: MaLCARegistrar, sources: Mixture, surveys: int, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    rng = np.random.default_rng([seed, 3])
    for _ in trange(surveys, unit="survey", desc="verifier", disable=None):
        scans = draw_survey(sources, rng)[:6]
        stranger = draw_survey(sources, rng)[0]
        displaced = rng.random() < 0.5
        scans = [_displaced(rng, scan) if displaced else scan for scan in (*scans, stranger)]
        clouds = [registrar.prepare(scan.points) for scan in scans]
        size = shared_voxel_size([cloud.own_size for cloud in clouds[:-1]])
        attempt = ATTEMPTS[rng.integers(len(ATTEMPTS))]
        last = len(scans) - 1
        pairs = rng.permutation(list(combinations(range(last), 2)))[:_PAIRS_PER_SURVEY].tolist()
        if 0.5 < clouds[last].own_size / size < 2:
            pairs += [(i, last) for i in range(_STRANGERS_PER_SURVEY)]
        for i, j in pairs:
            pairing = registrar.pair_at(clouds[i], clouds[j], size, attempt.scale, attempt.viewpoints)
            yield _example(pairing, None if j == last else torch.from_numpy(scans[i].transform_to(scans[j])))


def _displaced(rng: np.random.Generator, scan: PosedScan) -> PosedScan:
    """The scan with its origin anywhere near it."""
    shift = np.eye(4)
    shift[:3, 3] = scan.points.mean(0) + rng.normal(size=3) * scan.points.std(0).max() * rng.uniform(1, 6)
    return PosedScan(scan.points - shift[:3, 3], scan.pose @ shift, None)


def _example(pairing: Pairing, truth: Tensor | None) -> tuple[Tensor, Tensor]:
    points = pairing.source.level.points
    poses = pairing.propose(THOROUGH, points.new_empty(0, 4, 4))
    poses = poses[distinct_poses(poses, pairing.match_set.inliers(poses).sum(1), points, len(poses), SAME_POSE)]
    labels = torch.zeros(len(poses))
    if truth is not None:
        true_places = transform(pose_to_working(truth, pairing.source.frame, pairing.target.frame), points)
        shared = pairing.target.surface.tree.query(true_places, 1, 1.5)[1][:, 0] >= 0
        errors = (transform(poses, points[shared]) - true_places[shared]).square().sum(-1).mean(1).sqrt()
        labels = (errors < _RIGHT_WITHIN).float()
    rows = torch.arange(THOROUGH.finalists) % len(poses)
    return pairing.evidence(poses)[rows], F.pad(labels, (0, len(rows) - len(poses)), value=-1)
