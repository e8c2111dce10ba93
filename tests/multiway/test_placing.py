import numpy as np
import pytest
import torch
from helpers import misplacement, move, pose

from malca.multiway.placing import best_fitting, poses_of_votes
from malca.ops.neighbors import NeighborIndex

RADIUS = 20.0


def votes_of(own, other):
    """Without normals, which always agree."""
    return (torch.tensor(np.c_[points, np.zeros_like(points)]).float() for points in (own, other))


@pytest.mark.parametrize("seed", range(4))
def test_a_few_right_votes_beat_a_larger_cluster_on_one_object(seed):
    rng = np.random.default_rng(seed)
    scan, site = rng.uniform(-1, 1, (200, 3)) * (14, 14, 5), rng.uniform(-1, 1, (3000, 3)) * (600, 600, 5)
    truth, decoy = (pose((0, 0, rng.uniform(0, 6)), (*rng.uniform(-500, 500, 2), 0)) for _ in range(2))
    right, alike = scan[:8], scan[np.argsort(scan[:, 0])[:40]]
    own = np.vstack([alike, scan[rng.integers(200, size=3000)], right])
    other = np.vstack([move(decoy, alike), site, move(truth, right)])
    poses = poses_of_votes(*votes_of(own, other), RADIUS)
    assert min(misplacement(each, decoy, scan) for each in poses.numpy()) < 0.1
    index = NeighborIndex(torch.tensor(np.vstack([other, move(truth, scan)])))
    assert misplacement(best_fitting(poses, torch.tensor(scan).float(), index)[0].numpy(), truth, scan) < 1


def test_votes_too_far_apart_to_agree_give_no_pose():
    own, other = votes_of(np.zeros((10, 3)), 1000.0 * np.arange(30).reshape(10, 3))
    poses = poses_of_votes(own, other, RADIUS)
    assert best_fitting(poses, own[:, :3], NeighborIndex(other[:, :3])).shape == (0, 4, 4)
