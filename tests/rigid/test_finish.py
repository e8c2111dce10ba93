"""The finish on the real points, and what it measures."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from helpers import misplacement, move, pose, sheet
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from malca import MaLCARegistrar
from malca.geometry.triangles import nearest_on_triangles
from malca.ops.patches import principal_axes
from malca.scans import dense
from malca.simulation import simulate_pair
from malca.simulation.sensors import Scanner
from malca.simulation.shapes import box, cylinder, join

TRUTH = pose((0.3, -0.5, 1.0), (1, 2, 3))
ROUGH = TRUTH @ pose((0.01, -0.01, 0.02), (0.01, -0.01, 0.005))


def hills(count, seed, noise):
    points = sheet(count, seed)
    return points + np.outer(np.random.default_rng(seed + 99).normal(0, noise, count), (0, 0, 1))


@pytest.fixture(scope="module")
def hilly(registrar):
    source, target = hills(12_000, 0, 2e-4), hills(12_000, 1, 2e-4)
    return source, registrar.register(source, move(TRUTH, target))


def test_the_pose_is_far_finer_than_the_noise_and_the_voxels_are_not(hilly):
    source, result = hilly
    assert result.success
    assert misplacement(result.transform, TRUTH, source) < 5e-5
    unfinished = MaLCARegistrar()
    unfinished.config = replace(unfinished.config, finish=replace(unfinished.config.finish, steps=0))
    assert (
        misplacement(unfinished.register(source, move(TRUTH, hills(12_000, 1, 2e-4))).transform, TRUTH, source) > 1e-4
    )


def test_the_residual_is_the_datas_own(hilly):
    assert hilly[1].residual == pytest.approx(2e-4 * 2**0.5, rel=0.25)
    assert hilly[1].overlap > 0.95


def test_distances_are_signed_and_nan_outside_the_overlap(registrar):
    result = registrar.refine(hills(8000, 0, 0), hills(8000, 1, 0), np.eye(4))
    level = sheet(300, 5)[np.abs(sheet(300, 5)[:, 2]) < 1e-3] * 0.95
    for height in (0.01, -0.02):
        assert np.median(result.distances(np.add(level, (0, 0, height)))) == pytest.approx(height, rel=0.03)
    assert np.isnan(result.distances([[0.7, 0, 0], [0, 0, 5], [np.nan, 0, 0]])).all()


def test_the_information_predicts_the_scatter_over_repeated_noise(registrar):
    away, squares = pose((1, 0, 2), (4, -3, 1)), []
    for seed in range(0, 24, 2):
        truth = TRUTH @ np.linalg.inv(away)
        result = registrar.refine(move(away, hills(3000, seed, 1e-3)), move(TRUTH, hills(3000, seed + 1, 1e-3)), truth)
        error = np.linalg.solve(result.transform, truth)
        error = np.r_[Rotation.from_matrix(error[:3, :3]).as_rotvec(), error[:3, 3]]
        squares.append(error @ result.information @ error)
    assert 6 / 2.5 < np.mean(squares) < 6 * 2.5


@pytest.mark.parametrize("depth", [0.002, 0.01])
def test_the_pose_rests_on_what_has_not_changed(registrar, depth):
    source = hills(15_000, 0, 2e-4)
    risen = source[:, 1] > 0.3
    result = registrar.register(source + np.outer(risen, (0, 0, depth)), move(TRUTH, hills(15_000, 1, 2e-4)))
    assert result.success
    assert misplacement(result.transform, TRUTH, source[~risen]) < 1e-4


def test_a_scan_is_measured_to_a_meshs_triangles(registrar):
    triangles = join([box((1, 0.6, 0.2)), box((0.3, 0.25, 0.5), (0.25, 0.1, 0)), cylinder(0.1, 0.4, (-0.3, -0.1, 0))])
    mesh, eye = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles)), np.array([-2.0, -2, 2])
    scan = Scanner(np.random.default_rng(0), triangles).depth_view(eye, np.pi / 4, -0.58, 0.4, 9, 2e-5, 240)
    result = registrar.register(move(TRUTH, scan), mesh)
    assert misplacement(result.transform @ TRUTH, np.eye(4), scan) < 3e-5
    rows, points = result.matches.target_rows, result.matches.target_points
    np.testing.assert_allclose(
        np.linalg.norm(mesh.vertices[rows] - points, axis=1), mesh.kdtree.query(points)[0], atol=1e-5
    )
    assert np.abs(result.distances(move(TRUTH, np.array([[0, -0.2, 0.203], [0, -0.2, 0.198]])))) == pytest.approx(
        [3e-3, 2e-3], abs=1e-4
    )


def test_a_floor_plan_in_two_columns(registrar):
    angles, walls = (
        np.linspace(0, 2 * np.pi, 900, endpoint=False),
        np.array([[1, 0], [0, 1], [-0.8, 0.6], [-1, 0], [0, -1]]),
    )
    rays, rng = np.c_[np.cos(angles), np.sin(angles)], np.random.default_rng(0)

    def scan(eye):
        ranges = (np.array([5, 3, 3.5, 4, 2]) - walls @ eye) / (rays @ walls.T).clip(1e-9)
        return eye + rays * rng.normal(ranges.min(1), 0.005)[:, None]

    truth, source = pose((0, 0, 2), (3, 1, 0)), scan(np.zeros(2))
    result = registrar.register(source, scan(np.array([0.6, -0.4])) @ truth[:2, :2].T + truth[:2, 3])
    assert result.success
    assert misplacement(result.transform, truth, np.pad(source, ((0, 0), (0, 1)))) < 0.003
    assert 0.002 < result.residual < 0.012


def test_a_cloud_beyond_the_limit_is_averaged_and_its_matches_are_still_its_rows(registrar, monkeypatch):
    monkeypatch.setattr(dense, "MOST_POINTS", 20_000)
    source, target = hills(60_000, 0, 1e-3), move(TRUTH, hills(60_000, 1, 1e-3))
    source[::7] = np.nan
    result = registrar.register(source, target)
    assert len(result._surface.points) <= 20_000
    assert misplacement(result.transform, TRUTH, sheet(100)) < 1.5e-4
    for matches in (result.matches, result.initial_matches):
        np.testing.assert_array_equal(matches.source_points, source[matches.source_rows])
        np.testing.assert_array_equal(matches.target_points, target[matches.target_rows])
    assert (
        np.median(np.linalg.norm(move(TRUTH, result.matches.source_points) - result.matches.target_points, axis=1))
        < 0.03
    )


def test_refine_finishes_a_rough_pose_without_a_search(registrar, hilly, monkeypatch):
    monkeypatch.setattr("malca.rigid.pipeline.search_poses", None)
    source, target = hilly[0], move(TRUTH, hills(12_000, 1, 2e-4))
    result = registrar.refine(source, target, ROUGH)
    assert result.success
    assert misplacement(result.transform, TRUTH, source) < 5e-5


def test_a_rounded_initial_pose_leaves_no_scale_or_shear(registrar, hilly):
    source, target = hilly[0], move(TRUTH, hills(12_000, 1, 2e-4))
    result = registrar.refine(source, target, (TRUTH * (1.005, 1.005, 1.005, 1)).round(3))
    assert np.linalg.det(result.transform) == pytest.approx(1, abs=1e-9)
    assert misplacement(result.transform, TRUTH, source) < 5e-5


def test_refine_does_not_approve_a_wrong_pose(registrar):
    source, target, truth = simulate_pair(1, "hall")
    result = registrar.refine(source, target, truth @ pose((0, 2, 1), (1, 0, 0)))
    assert not result.success


@given(st.integers(0, 999))
def test_the_nearest_point_of_a_triangle_is_trimeshs(seed):
    rng = np.random.default_rng(seed)
    corners, points = rng.normal(size=(30, 3, 3)), rng.normal(size=(30, 3))
    arguments = points, corners, trimesh.triangles.normals(corners)[0]
    found = nearest_on_triangles(*map(torch.tensor, arguments))
    np.testing.assert_allclose(found, trimesh.triangles.closest_point(corners, points), atol=1e-8)


@given(st.integers(0, 999), st.integers(4, 12))
def test_principal_axes_rebuild_numpys_covariance(seed, count):
    rng = np.random.default_rng(seed)
    points, rows = rng.normal(50, (1, 0.3, 0.01), (40, 3)).astype("f4"), rng.integers(40, size=(9, count))
    means, variances, axes = principal_axes(torch.tensor(points), torch.tensor(rows))
    np.testing.assert_allclose(means, points[rows].mean(1), atol=1e-4)
    expected = [np.cov(patch.T, bias=True) for patch in points[rows].astype(float)]
    np.testing.assert_allclose(axes.mT @ (variances[..., None] * axes), expected, atol=1e-5)
    assert (variances.diff() >= 0).all()
