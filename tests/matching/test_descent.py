import torch

from malca.matching.correspondences import Correspondences
from malca.matching.descent import Descent
from malca.ops.neighbors import NeighborIndex

GRID = torch.cartesian_prod(torch.arange(30.0), torch.arange(30.0), torch.zeros(1))
SHIFT = torch.tensor([2.0, 0, 0])


def test_points_go_where_the_matches_say_and_not_to_the_nearest_point():
    """The motion is the identity, which has slid by two voxels; each match alone is off by up to one."""
    own = GRID[(GRID[:, :2] % 2 == 0).all(1) & (GRID[:, 1] < 15)]
    noise = (2 * torch.rand(len(own), 3) - 1) * torch.tensor([1, 1, 0])
    coarse = Correspondences(own, own + SHIFT + noise, torch.ones(len(own)))
    source, target, _ = Descent(24, 2.0, 1.0)(coarse, own, GRID, GRID, NeighborIndex(GRID + SHIFT))
    assert len(source) == 30 * 16  # those within a cell of a match
    assert (target == source + SHIFT).all(1).float().mean() > 0.98


def test_a_lone_match_has_too_few_votes():
    lone = Correspondences(GRID[:1], GRID[:1], torch.ones(1))
    counts = [
        len(Descent(9, 2.0, 1.0, 0, least)(lone, GRID[:1], GRID, GRID, NeighborIndex(GRID))[0]) for least in (1, 2)
    ]
    assert counts == [4, 0]
