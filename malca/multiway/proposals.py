"""What the search of one pair says: a few poses, each with its weight as evidence."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from malca.multiway.measurements import anchored_finish
from malca.multiway.stations import Model, Station, from_caller, pair_of, to_caller
from malca.reporting.verdict import reach_verdict
from malca.rigid.search import search_poses
from malca.rigid.verdict import Judge

_LEAST_CHANCE, _JUDGED = 0.05, 0.4


@dataclass(frozen=True, eq=False)
class Proposal:
    source: int
    target: int
    pose: np.ndarray  # (4, 4)
    weight: float  # see `weight_of`
    objection: str = ""  # what the verdict on the pair held against it

    @property
    def ends(self) -> tuple[int, int]:
        return self.source, self.target


@dataclass(frozen=True)
class Request:
    """A pair to search."""

    source: int
    target: int
    thorough: bool = False
    guess: np.ndarray | None = None  # a pose to weigh beside those that the search finds
    believed: bool = False  # whether the guess is the caller's, and so wins a tie
    joining: bool = True  # whether its scans are in different groups


def weight_of(chance: float) -> float:
    """Minus the log of the chance of being wrong. The weights of independent links that agree add up."""
    return float(-np.log1p(-min(chance, 1 - 1e-6)))


def chance_of(weight: float) -> float:
    return float(-np.expm1(-max(weight, 0.0)))


def search_pair(model: Model, source: Station, target: Station, request: Request) -> list[Proposal]:
    config = model.pipeline.config.pose_search
    # A thorough search is asked for when the first attempt is not enough.
    attempts = replace(config.attempts[0], enough=2.0), *(config.attempts[1:] if request.thorough else ())
    config = replace(config, attempts=attempts, initial_prior=config.initial_prior if request.believed else 0.0)
    guess = None if request.guess is None else torch.from_numpy(to_caller(request.guess, source, target))
    pair = pair_of(model, source, target)
    found = search_poses(pair, model.pipeline.verifier, guess, config)
    found = found._replace(log_odds=found.log_odds + model.pipeline.config.multiway.link_prior)
    matched, poses, chances, objection = found.matched, list(found.poses.cpu()), found.chances.tolist(), ""
    if request.joining and chances[0] > _JUDGED:
        # The verdict of `register`: on the real points, against repeats, slides, mirror images and other scales.
        finish = anchored_finish(model, pair.scans, matched.scans, poses[0])
        believed = matched.to_working(guess) if guess is not None and request.believed else None
        judge = Judge(finish, model.pipeline.verifier, model.pipeline.config, believed, up=pair.up)
        fit, confidence, rivals, doubt = judge(found)
        poses, chances = [fit.pose, *(pose for pose, _ in rivals)], [confidence, *(chance for _, chance in rivals)]
        if any(doubt):
            objection = reach_verdict(0.0, doubt, 0.0, 1.0, model.pipeline.config.verdict).reason
    matrices = matched.to_caller(torch.stack([pose.double() for pose in poses])).numpy(force=True)
    return [
        Proposal(request.source, request.target, from_caller(pose, source, target), weight_of(chance), objection)
        for rank, (pose, chance) in enumerate(zip(matrices, chances, strict=True))
        if chance > _LEAST_CHANCE or (objection and not rank)
    ]
