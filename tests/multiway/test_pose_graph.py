import numpy as np
import pytest
from helpers import pose
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import inv
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from malca.multiway.pose_graph import Edges, adjoint, optimize_poses


def jolt(rng, size):
    return pose(*rng.normal(0, size, (2, 3)))


def ring(rng, count, noise, reaches=(1, 2)):
    truth = np.stack(
        [pose(rng.normal(size=3), (5 * np.cos(a), 5 * np.sin(a), 0)) for a in np.arange(count) * 6.28 / count]
    )
    sources, targets = np.array([(k, (k + reach) % count) for reach in reaches for k in range(count)]).T
    measured = np.stack([jolt(rng, noise) @ inv(truth[t]) @ truth[s] for s, t in zip(sources, targets, strict=True)])
    roots = rng.normal(size=(len(sources), 6, 6)) + 3 * np.eye(6)
    return truth, Edges(sources, targets, measured, roots.swapaxes(1, 2) @ roots, np.full(len(sources), 0.1)), roots


def test_the_poses_are_those_of_a_general_least_squares_solver():
    rng = np.random.default_rng(0)
    truth, edges, roots = ring(rng, 5, 0.002)

    def poses_of(vectors):
        return np.stack(
            [truth[0]] + [own @ pose(*v) for own, v in zip(truth[1:], vectors.reshape(-1, 2, 3), strict=True)]
        )

    def residuals(vectors):
        poses = poses_of(vectors)
        gaps = inv(poses[edges.targets]) @ poses[edges.sources] @ inv(edges.poses)
        return (roots @ np.c_[Rotation.from_matrix(gaps[:, :3, :3]).as_rotvec(), gaps[:, :3, 3]][..., None]).ravel()

    expected = poses_of(least_squares(residuals, np.zeros(24), xtol=1e-12).x)
    start = np.stack([truth[0]] + [own @ jolt(rng, 0.1) for own in truth[1:]])
    assert np.abs(expected - truth).max() > 1e-3
    np.testing.assert_allclose(optimize_poses(start, edges, robust=False)[0], expected, atol=3e-5)


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1, 1e3]))
def test_a_wrong_edge_is_dropped_in_any_unit(seed, unit):
    rng = np.random.default_rng(seed)
    truth, edges, _ = ring(rng, 12, 0.0005, (1, 2, 3))
    edges.poses[7] = pose((0.1, 0, 0), (0.5, 0, 0)) @ edges.poses[7]
    scale, units = np.diag([unit] * 3 + [1]), np.repeat([1, unit], 3)
    edges = edges._replace(
        poses=scale @ edges.poses @ inv(scale), information=edges.information / np.outer(units, units)
    )
    poses, weights = optimize_poses(scale @ truth @ inv(scale), edges)
    np.testing.assert_allclose(inv(scale) @ poses @ scale, truth, atol=0.02)
    assert np.flatnonzero(weights < 0.1).tolist() == [7]


def test_the_edge_that_closes_a_drifted_loop_is_kept():
    truth, edges, _ = ring(np.random.default_rng(1), 40, 0.01, (1,))
    chained = [truth[0]]
    for step in edges.poses[:-1]:
        chained.append(chained[-1] @ inv(step))
    poses, weights = optimize_poses(np.stack(chained), edges)
    gaps = [np.linalg.norm((inv(each[0]) @ each[-1] - edges.poses[-1])[:3, 3]) for each in (chained, poses)]
    assert gaps[1] < 0.05 * gaps[0]
    assert weights[-1] > 0.5


def test_each_part_keeps_its_first_pose_and_a_free_motion_stays():
    start = np.stack([pose(shift=(k, 0, 0)) for k in range(5)])
    information = np.stack([np.diag([1, 1, 1, 0, 1, 1.0]), np.eye(6)])
    edges = Edges(np.array([1, 4]), np.array([0, 3]), np.stack([pose(shift=(7, 2, 0))] * 2), information, np.ones(2))
    np.testing.assert_allclose(
        optimize_poses(start, edges)[0][:, :2, 3], [[0, 0], [1, 2], [2, 0], [3, 0], [10, 2]], atol=1e-6
    )


def test_the_adjoint_moves_a_small_motion_past_a_pose():
    matrix, small = pose((0.3, -1, 0.5), (4, 5, -6)), 1e-6 * np.arange(1, 7)
    after = pose(*(adjoint(matrix) @ small).reshape(2, 3)) @ matrix
    assert after == pytest.approx(matrix @ pose(*small.reshape(2, 3)), abs=1e-9)
