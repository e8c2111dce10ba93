"""Several overlapping scans of one random scene."""

from collections.abc import Callable
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from malca.ops.neighbors import NeighborIndex
from malca.simulation import campaigns
from malca.simulation.campaigns import Shots
from malca.simulation.faults import out_of_square, spoil_scene
from malca.simulation.posed import PosedScan, true_places

UNSEEN_STREAM = 99
_SPOILED_SHARE, _CROOKED_SHARE = 0.2, 0.3


class Kind(NamedTuple):
    campaign: Callable[[Generator], Shots]
    share: float  # of the scenes of no stated kind
    least_points: int = 2500


KINDS = {
    "room": Kind(campaigns.room_by_depth_camera, 0.62),
    "hall": Kind(campaigns.hall_by_laser, 0.05),
    "outdoors": Kind(campaigns.outdoors_by_lidar, 0.07),
    "object": Kind(campaigns.object_by_range_scanner, 0.02),
    "part": Kind(campaigns.model_and_views, 0.04),
    "table": Kind(campaigns.table_by_depth_camera, 0.03),
    "airborne": Kind(campaigns.land_from_the_air, 0.07),
    "forest": Kind(campaigns.forest_from_the_ground, 0.02),
    "tunnel": Kind(campaigns.tunnel_by_lidar, 0.03),
    "row": Kind(campaigns.row_by_laser, 0.02),
    "floor plan": Kind(campaigns.floor_plan_by_lidar, 0.03, least_points=200),
}


def simulate_scene(rng: Generator, kind: str | None = None, count: int = 8) -> list[PosedScan]:
    """``count`` scans of one scene of a kind in `KINDS`, each in a random frame with its sensor at the origin.

    Without a ``kind`` it draws one, puts three scenes in ten out of square, and spoils a fifth with strays, thinning or
    things that moved.
    """
    if kind is None:
        scans = simulate_scene(rng, str(rng.choice(list(KINDS), p=[each.share for each in KINDS.values()])), count)
        scans = out_of_square(rng, scans) if rng.random() < _CROOKED_SHARE else scans
        return spoil_scene(rng, scans) if rng.random() < _SPOILED_SHARE else scans
    if kind not in KINDS:
        raise ValueError(f"unknown kind of scene {kind!r}; choose from {', '.join(KINDS)}")
    return run_campaign(rng, KINDS[kind].campaign, count, KINDS[kind].least_points)


def run_campaign(
    rng: Generator, campaign: Callable[[Generator], Shots], count: int, least_points: int
) -> list[PosedScan]:
    """``count`` scans of the first scene that gives as many with enough points."""
    for _ in range(100):
        usable = (shot for shot in islice(campaign(rng), 3 * count) if len(shot[0]) >= least_points)
        if len(shots := list(islice(usable, count))) == count:
            return [_in_own_frame(rng, *shot) for shot in shots]
    raise ValueError(f"no view of the scene holds {least_points} points: it has too little surface")


def simulate_pair(seed: int = 0, kind: str = "room", overlap: float = 0.5) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two scans ``(N, 3)`` that overlap by about that share, and the 4x4 that moves the first onto the second.

    Training draws from other random streams, so no seed gives a scene that the shipped weights have seen.
    """
    scans = simulate_scene(np.random.default_rng([seed, UNSEEN_STREAM]), kind)
    source, target = min(permutations(scans, 2), key=lambda pair: abs(_overlap(*pair) - overlap))
    return source.points, target.points, source.transform_to(target)


def overlap_of(places: np.ndarray, target: np.ndarray, reach: float) -> float:
    """The share of ``places`` within ``reach`` of a point of ``target``."""
    return float(
        (NeighborIndex(torch.from_numpy(target)).query(torch.from_numpy(places), 1, reach)[1] >= 0).float().mean()
    )


def _overlap(source: PosedScan, target: PosedScan) -> float:
    others = target.points[::4]
    places = true_places([source._replace(points=source.points[::50]), target], 0, 1)
    return overlap_of(places, others, float(np.linalg.norm(others.std(0))) / 20)


def _in_own_frame(rng: Generator, points: np.ndarray, eye: np.ndarray | None) -> PosedScan:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(rng=rng).as_matrix(), points[0] if eye is None else eye
    return PosedScan(points, np.eye(4), eye).reframed(pose)
