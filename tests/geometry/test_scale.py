import numpy as np
import pytest
import torch

from malca.geometry.scale import voxel_size_for


@pytest.fixture
def square():
    """Of area 100, tilted against the grid."""
    return torch.rand(200_000, 2, dtype=torch.float64) * 10 @ torch.tensor([[0.6, 0.8, 0], [-0.48, 0.36, 0.8]]).double()


def test_the_size_fills_the_budget(square):
    assert len(np.unique(np.floor(square.numpy() / voxel_size_for(square, 4500)), axis=0)) == pytest.approx(
        4500, rel=0.15
    )


def test_the_size_ignores_unit_offset_strays_and_density(square):
    size = voxel_size_for(square, 4500)
    assert voxel_size_for(square * 1000 + 4e6, 4500) == pytest.approx(1000 * size, rel=1e-6)
    assert voxel_size_for(torch.cat([square, 1e7 * torch.randn(200, 3)]), 4500) == pytest.approx(size, rel=0.03)
    assert voxel_size_for(torch.cat([square, square / 20, square / 30]), 4500) == pytest.approx(size, rel=0.15)


def test_foliage_gets_half_the_size_that_fills_the_budget():
    canopy = torch.rand(60_000, 3, dtype=torch.float64) * torch.tensor([200, 200, 25])
    cubes = np.unique(np.floor((canopy - canopy.mean(0)).numpy() / (2 * voxel_size_for(canopy, 4500))), axis=0)
    assert len(cubes) == pytest.approx(4500, rel=0.4)
