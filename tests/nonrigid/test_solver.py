import numpy as np
import pytest
import torch
from helpers import bend, sheet
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from malca.geometry.surface import Surface
from malca.geometry.transforms import rotation_from_vector
from malca.matching.correspondences import Correspondences
from malca.nonrigid.embedded import fit_matches
from malca.nonrigid.graph import DeformationGraph
from malca.nonrigid.patches import cloud_patches
from malca.nonrigid.surface_pair import Shape, SurfacePair
from malca.ops.least_squares import BlockRows, solve_least_squares, solve_least_squares_torch
from malca.ops.neighbors import NeighborIndex


def solve(points, rows, places):
    points, places = (torch.tensor(x, dtype=torch.float32) for x in (points, places))
    surface, none = Surface(NeighborIndex(points), torch.zeros_like(points)), torch.empty(0, dtype=torch.long)
    shape = Shape(surface, cloud_patches(surface), none, points[:0], none, points, False)
    surfaces = SurfacePair((shape, shape), torch.eye(4))
    correspondences = Correspondences(points[rows], places[rows], torch.ones(len(points))[rows])
    return (surfaces.deformation(fit_matches(surfaces, correspondences)).places - places).norm(dim=1)


@pytest.mark.parametrize("solver", [solve_least_squares, solve_least_squares_torch])
@given(st.integers(1, 6), st.integers(0, 30), st.sampled_from([1, 3]), st.integers(0, 99))
def test_the_sparse_solver_equals_a_dense_one(solver, count, groups, height, seed):
    rng = np.random.default_rng(seed)
    blocks, columns = rng.normal(size=(groups, 2, height, 6)), rng.integers(count, size=(groups, 2))
    values, dense = rng.normal(size=(groups, height)), np.zeros((groups, count, height, 6))
    np.add.at(dense, (np.arange(groups)[:, None], columns), blocks)
    dense = dense.transpose(0, 2, 1, 3).reshape(-1, 6 * count)
    expected = np.linalg.solve(dense.T @ dense + 0.1 * np.eye(6 * count), dense.T @ values.ravel())
    found = solver([BlockRows(*map(torch.from_numpy, (blocks, columns, values)))], count, 0.1)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-9)


def test_cayley_rotations_are_rotations_about_the_vector():
    vectors = torch.randn(20, 3)
    lengths = vectors.norm(dim=1, keepdim=True)
    expected = Rotation.from_rotvec(vectors / lengths * 2 * (lengths / 2).atan()).as_matrix()
    np.testing.assert_allclose(rotation_from_vector(vectors), expected, atol=1e-5)


def test_a_half_turn_is_followed_exactly():
    points = 40 * sheet(1500)
    assert solve(points, slice(0, 30), points @ Rotation.from_rotvec([0, 3.1, 0]).as_matrix() + 50).max() < 0.01


def test_a_bend_is_followed_between_sparse_matches():
    points = sheet(2500)
    assert solve(40 * points, slice(0, 200), 40 * bend(points, 0.5)).mean() < 0.3


def test_limbs_that_nearly_touch_are_not_glued():
    along, across = (x.ravel() for x in np.meshgrid(np.arange(40.0), np.arange(6.0)))
    legs = [np.column_stack([along, across, 0 * along + z]) for z in (0, 3)]
    hip = np.array([(0, y, z) for y in range(6) for z in (1, 2)], float)
    points = np.concatenate([*legs, hip])
    places = np.concatenate(
        [legs[0], (legs[1] - (0, 0, 3)) @ Rotation.from_rotvec([0, 0.6, 0]).as_matrix() + (0, 0, 3), hip]
    )
    errors = solve(points, slice(None, None, 3), places)
    assert errors[points[:, 0] > 12].max() < 0.2


@pytest.mark.parametrize("count", [1, 3, 40, 30_000])
def test_every_node_is_linked_and_the_graph_stays_small(count):
    points = torch.rand(count, 3) * torch.tensor([170, 170, 0])
    graph = DeformationGraph(cloud_patches(Surface(NeighborIndex(points), points)))
    torch.testing.assert_close(graph.attach(points).weights.sum(1), torch.ones(count))
    assert len(graph.nodes) < 1200
    assert len(graph.nodes) == 1 or len(graph.edges.nodes.unique()) == len(graph.nodes)
