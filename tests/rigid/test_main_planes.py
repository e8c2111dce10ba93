"""What the scans' main planes add to the search and the finish."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import misplacement, pose
from scipy.spatial.transform import Rotation

from malca.rigid import finalists
from malca.rigid.evidence import evidence_by_scale
from malca.rigid.finish import Finish


@pytest.fixture(scope="module")
def matched(registrar, room):
    return registrar.pair(*room[:2]).match(1.6, "origin")


@pytest.fixture(scope="module")
def truth(matched, room):
    return matched.to_working(torch.tensor(room[2]))


def test_a_pose_that_lines_up_the_planes_needs_fewer_matches_to_be_tried(registrar, matched, truth, monkeypatch):
    askew = torch.tensor(pose((0.3, 0.4, 0.2)), dtype=torch.float32) @ truth
    monkeypatch.setattr(finalists, "propose_poses", lambda *_: (torch.stack([askew, truth]), torch.tensor([15.0, 10])))
    search = registrar.config.pose_search
    (tried,) = finalists.propose_finalists(matched, replace(search.attempts[0], finalists=1), truth[None][:0], search)
    assert misplacement(tried, truth, matched.source.level.points) < 0.5


@pytest.mark.parametrize(
    ("names", "change"), [(("parallel", "square"), -0.5), (("min_behind_walls", "max_behind_walls"), 2)]
)
def test_the_verifier_doubts_a_pose_that_is_askew_or_behind_a_wall(registrar, matched, truth, names, change):
    evidence = evidence_by_scale(matched, truth[None])
    worse = evidence | {name: evidence[name] + change for name in names}
    assert registrar.verifier(worse) < registrar.verifier(evidence) - 0.5


def column_and_wall(seed, wall_axis, bend):
    """A floor and a round column, which leave a turn free, and a wall that no other scan sees."""
    rng = np.random.default_rng(seed)
    floor, wall = rng.uniform(-1, 1, (9000, 3)) * (1, 1, 0), rng.uniform((-1, -1, 0), 1, (4000, 3))
    wall[:, wall_axis] = 1.5
    angles = rng.uniform(0, 2 * np.pi, 4000)
    points = np.r_[floor, wall, np.c_[0.3 * np.cos(angles), 0.3 * np.sin(angles), rng.random(4000)]]
    return points + bend * np.sin(points @ rng.normal(0, 3, (3, 3))) + rng.normal(0, 5e-4, points.shape)


@pytest.mark.parametrize("seed", [0, 2])
def test_the_planes_hold_the_loose_turn_of_bent_scans(registrar, seed):
    pair = registrar.pair(column_and_wall(seed, 0, 0.004), column_and_wall(seed + 1, 1, 0.004))
    matched = pair.match(1.6, "none")
    start = matched.to_working(torch.tensor(pose((0, 0, np.radians(5))))).double()

    def degrees_off(planes):
        finish = Finish(pair.dense(matched), replace(registrar.config.finish, steps=1), planes=planes)
        return np.degrees(Rotation.from_matrix(finish(start).pose[:3, :3]).magnitude())

    assert degrees_off(None) > 3
    assert degrees_off(matched.planes) < 1.5
