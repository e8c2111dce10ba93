"""The search for the pose. It spends effort by need: an easy pair stops early, a doubtful one is looked at again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from malca.matching.hypotheses import distinct_poses, pose_distances
from malca.nn.scorer import Scorer
from malca.scans.frame import pose_to_caller, pose_to_working
from malca.scans.pair import SAME_POSE, Effort, Pairing
from malca.scans.viewpoint import ViewpointRule

PairAt = Callable[[float, ViewpointRule], Pairing]

_CARRIED = 5
_BEYOND_DOUBT = 10.0  # log odds; among poses that all fit this well, the verifier prefers one by chance


class Attempt(NamedTuple):
    scale: float  # times the voxel size
    viewpoints: ViewpointRule
    effort: Effort
    enough: float  # the confidence at which the search ends


QUICK = Effort(matches=1000, seeds=128, finalists=10, least_support=0.5)
THOROUGH = Effort(matches=2000, seeds=500, finalists=24)
ATTEMPTS = (
    Attempt(1.6, "origin", QUICK, 0.95),
    Attempt(1.0, "best", THOROUGH, 0.9),
    Attempt(0.75, "best", THOROUGH, 0.9),
    Attempt(1.2, "best", THOROUGH, 0.85),
    Attempt(0.88, "none", THOROUGH, 0.0),
)


class Guess(NamedTuple):
    """A pose in the caller's frames that is believed beforehand, by these log odds."""

    pose: Tensor
    belief: float


class Choice(NamedTuple):
    pairing: Pairing  # of all the looks, in whose working frames the pose is
    pose: Tensor
    confidence: float
    rival: float  # the chance that another of the candidates is the right one


def search_pose(
    pair_at: PairAt,
    verifier: Scorer,
    guesses: Sequence[Guess],
    attempts: Sequence[Attempt] = ATTEMPTS,
) -> Choice:
    """Each attempt adds a look. Candidates come from all looks fused; each look judges the leading ones."""
    first = pair_at(attempts[0].scale, attempts[0].viewpoints)
    points, same = first.source.level.points, SAME_POSE / attempts[0].scale
    believed = torch.stack([pose_to_working(guess.pose, first.source.frame, first.target.frame) for guess in guesses])
    beliefs = believed.new_tensor([guess.belief for guess in guesses])

    def priors(poses: Tensor) -> Tensor:
        return ((pose_distances(poses, believed, points) < 2 * same) * beliefs).amax(1)

    def leading(poses: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        rows = distinct_poses(poses, logits + priors(poses), points, _CARRIED, same)
        return poses[rows], logits[rows]

    def judge(pairing: Pairing, poses: Tensor) -> Tensor:
        return verifier(pairing.evidence(_carry(poses, first, pairing)))

    leaders = believed[:0]
    looks: dict[float, Pairing] = {}
    for attempt in attempts:
        looks[attempt.scale] = latest = pair_at(attempt.scale, attempt.viewpoints) if looks else first
        nearest, *others = (looks[scale] for scale in sorted(looks, key=lambda scale: abs(scale - 1)))
        fused = nearest.fused_with(others) if others else nearest
        given = _carry(torch.cat([believed, leaders[:2]]), first, fused)
        poses = _carry(fused.propose(attempt.effort, given), fused, first)
        poses, logits = leading(poses, judge(latest, poses))
        if others:
            poses = torch.cat([poses, leaders])
            logits = torch.stack([judge(each, poses) for each in looks.values()]).mean(0)
        leaders, logits = leading(poses, logits)
        prior = priors(leaders)
        chances = chances_of(logits.clamp(max=_BEYOND_DOUBT) + prior - prior[0])
        if chances[0] >= attempt.enough:
            break
    return Choice(fused, _carry(leaders[0], first, fused), float(chances[0]), float(chances[1:].sum()))


def chances_of(logits: Tensor) -> Tensor:
    """Distinct candidates ``(..., H)`` compete with each other and with "none is right", whose logit is 0."""
    return torch.nn.functional.pad(logits, (0, 1)).softmax(-1)[..., :-1]


def _carry(poses: Tensor, old: Pairing, new: Pairing) -> Tensor:
    if old is new:
        return poses
    return pose_to_working(
        pose_to_caller(poses, old.source.frame, old.target.frame), new.source.frame, new.target.frame
    )
