import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from malca.ops.compatibility import second_order_counts, second_order_counts_torch
from malca.ops.edges import describe_edges, describe_edges_torch
from malca.ops.eigen import symmetric_eigen
from malca.ops.neighbors import NeighborIndex, nearest_by_force
from malca.ops.svd import proper_svd, proper_svd_torch
from malca.ops.voxels import voxel_pool, voxel_pool_torch


@given(st.integers(1, 600), st.integers(1, 60), st.sampled_from([0.2, 1.0, math.inf]), st.booleans())
def test_neighbors_equal_scipy_and_torch(count, k, radius, on_a_lattice):
    points, queries = torch.randn(count, 3), torch.randn(300, 3)
    points = points.round() if on_a_lattice else points
    expected = KDTree(points).query(queries, [*range(1, k + 1)], distance_upper_bound=radius)[0]
    for distances, rows in (
        NeighborIndex(points).query(queries, k, radius),
        nearest_by_force(points, queries, k, radius),
    ):
        np.testing.assert_allclose(distances, expected, atol=1e-5)
        assert torch.equal(rows < 0, distances.isinf())
        assert ((ordered := rows.sort().values).diff() > 0)[ordered[:, 1:] >= 0].all()
        torch.testing.assert_close((points[rows] - queries[:, None]).norm(dim=-1)[rows >= 0], distances[rows >= 0])


@pytest.mark.parametrize("k", [24, 25, 70])
def test_many_neighbors_lose_none_among_equally_distant_ones(k):
    points, queries = torch.randint(3, (2000, 3)).float(), torch.rand(200, 3) * 2
    distances = NeighborIndex(points).query(queries, k)[0]
    np.testing.assert_allclose(distances, KDTree(points).query(queries, k)[0], atol=1e-5)


def test_neighbors_cope_with_copies_strays_and_nothing():
    points = torch.cat([torch.zeros(5000, 3), 3.0 ** torch.arange(30.0)[:, None].expand(-1, 3)])
    assert NeighborIndex(points).query(points[-30:])[1][:, 0].tolist() == list(range(5000, 5030))
    assert NeighborIndex(points[:0]).query(points[:2])[1].tolist() == [[-1], [-1]]
    assert NeighborIndex(points).query(torch.full((1, 3), math.nan))[1].item() == -1


@pytest.mark.parametrize(("count", "size"), [(1, 1.0), (500, 0.7), (90_000, 0.01)])
def test_voxel_pooling_equals_torch(count, size):
    origin = torch.tensor([5e5, 4.5e6, 100.0], dtype=torch.float64)
    points = torch.randn(count, 3, dtype=torch.float64) + origin
    torch.testing.assert_close(voxel_pool(points, size, origin), voxel_pool_torch(points, size, origin))


def test_voxel_pooling_by_hand():
    centroids, labels = voxel_pool(torch.tensor([[0.25, 0, 0], [-0.25, 0, 0], [0.75, 0.5, 0]]), 1.0)
    assert centroids.tolist() == [[0.5, 0.25, 0], [-0.25, 0, 0]]
    assert labels.tolist() == [0, 1, 0]


def awkward_matrices():
    matrices = torch.randn(400, 3, 3)
    matrices[:100] = torch.randn(100, 3, 1) @ torch.randn(100, 1, 3)
    matrices[100:200] = torch.randn(100, 3, 2) @ torch.randn(100, 2, 3)
    return torch.cat([matrices, torch.zeros(1, 3, 3), torch.eye(3)[None], -torch.eye(3)[None], torch.ones(1, 3, 3)])


def test_eigenvectors_equal_lapack():
    matrices = awkward_matrices()
    matrices = matrices + matrices.mT
    values, vectors = symmetric_eigen(matrices)
    torch.testing.assert_close(values, torch.linalg.eigvalsh(matrices))
    torch.testing.assert_close(vectors * values[:, None] @ vectors.mT, matrices)


@pytest.mark.parametrize("decompose", [proper_svd, proper_svd_torch])
def test_proper_svd_has_rotations_for_factors(decompose):
    matrices = awkward_matrices()
    u, s, v = decompose(matrices)
    torch.testing.assert_close(u * s[:, None] @ v.mT, matrices)
    torch.testing.assert_close(s.abs(), torch.linalg.svdvals(matrices))
    torch.testing.assert_close(torch.cat([u, v]).det(), torch.ones(2 * len(matrices)))


def test_edges_equal_torch_and_ignore_the_normals_signs():
    points, rows = torch.randn(200, 7), torch.randint(200, (200, 9))
    rows[:, 0] = torch.arange(200)
    described = describe_edges(points, points, rows, 1.3)
    torch.testing.assert_close(described, describe_edges_torch(points, points, rows, 1.3), rtol=1e-4, atol=2e-4)
    points[::2, 3:] *= -1
    torch.testing.assert_close(describe_edges(points, points, rows, 1.3), described)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("count", "voters"), [(1, 1), (64, 64), (200, 131)])
def test_second_order_counts_equal_torch(signed, count, voters):
    arguments = (
        torch.randn(count, 6) / 2,
        torch.randn(count, 6) / 2,
        torch.randint(count, (30,)),
        voters,
        0.4,
        1.2,
        signed,
    )
    assert torch.equal(second_order_counts(*arguments), second_order_counts_torch(*arguments))
