import numpy as np
import pytest
import torch

from malca.geometry.scale import voxel_size_for
from malca.geometry.strays import find_strays, without_strays
from malca.simulation import simulate_scene
from malca.simulation.faults import with_strays
from malca.simulation.scenes import KINDS


def one_scan(kind):
    return simulate_scene(np.random.default_rng(1), kind, 1)[0].points


@pytest.mark.parametrize("kind", KINDS)
def test_a_clean_scan_loses_nothing(kind):
    points = torch.from_numpy(one_scan(kind))
    assert without_strays(points) is points


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("kind", ["room", "outdoors", "object"])
def test_a_haze_is_found_and_leaves_the_voxel_size_alone(kind, share):
    clean = one_scan(kind)
    dirty = torch.from_numpy(with_strays(np.random.default_rng(0), clean, share)) * 1000 + 4e6
    strays = find_strays(dirty)
    assert strays[: len(clean)].float().mean() < 0.06
    assert strays[len(clean) :].float().mean() > 0.6
    size = 1000 * voxel_size_for(torch.from_numpy(clean), 4500)
    assert voxel_size_for(dirty[~strays], 4500) == pytest.approx(size, rel=0.2)


@pytest.mark.parametrize(
    "points", [torch.zeros(500, 3), torch.rand(5, 3), torch.rand(3000, 3), torch.rand(50, 3).repeat(40, 1)]
)
def test_a_cloud_without_surfaces_is_kept(points):
    assert not find_strays(points).any()
