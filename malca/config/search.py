"""The settings of the rigid search. Lengths are in voxels."""

from dataclasses import dataclass
from typing import Literal

# "origin": the frame's origin, if the cloud bears it out. "best": that, or else the best place that a search finds.
ViewpointRule = Literal["origin", "best", "none"]


@dataclass(frozen=True)
class Attempt:
    """One round of the search, which matches the clouds at one more scale."""

    scale: float  # times the voxel size
    viewpoints: ViewpointRule
    enough: float  # the confidence at which the search ends
    matches: int = 2000  # the most confident ones, from which hypotheses are made
    hypotheses: int = 400
    finalists: int = 20  # hypotheses that are polished and verified
    least_support: float = 0.0  # of a finalist, as a share of the best one's


@dataclass(frozen=True)
class SearchConfig:
    """How the rigid search spends its time, and what it believes beforehand."""

    attempts: tuple[Attempt, ...] = (
        Attempt(1.6, "origin", 0.98, matches=1000, hypotheses=128, finalists=10, least_support=0.5),
        Attempt(1.25, "best", 0.8),
        Attempt(0.95, "best", 0.0),
    )
    roomy_ratio: float = 2.0  # of the clouds' sizes; above it one attempt may overlook a copy, so a second is made
    candidates: int = 5  # carried from one attempt to the next, and returned
    same_pose: float = 3.0  # voxels; poses that put the source closer than this are one
    polish_radii: tuple[float, ...] = (3.0, 2.0, 1.5, 1.5)  # voxels, for each step of a finalist's ICP
    most_tilt: float = 5.0  # degrees by which a candidate may miss the vertical, where the caller gives that
    identity_prior: float = 1.0  # log odds in favour of the identity
    initial_prior: float = 4.0  # log odds in favour of the caller's initial pose
    beyond_doubt: float = 10.0  # log odds; among poses that all fit this well, the verifier prefers one by chance
