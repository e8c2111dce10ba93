import numpy as np
import pytest
from helpers import move, pose
from scipy.spatial import KDTree

from malca.simulation import faults, simulate_pair, simulate_scene
from malca.simulation.posed import PosedScan
from malca.simulation.raycast import cast_rays
from malca.simulation.scenes import KINDS


def test_rays_equal_solving_for_every_triangle():
    rng = np.random.default_rng(0)
    triangles, origin, rays = (
        rng.normal(size=(30, 1, 3)) * 2 + rng.normal(size=(30, 3, 3)),
        rng.normal(size=3),
        rng.normal(size=(2000, 3)),
    )
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    shares = np.einsum("tij,rj->rti", np.linalg.inv((triangles - origin).transpose(0, 2, 1)), rays)
    expected = np.where((shares >= 0).all(-1), 1 / shares.sum(-1), np.inf)
    distances, hits = cast_rays(triangles, origin, rays)
    np.testing.assert_allclose(distances, expected.min(1))
    np.testing.assert_array_equal(hits, np.where(np.isinf(distances), -1, expected.argmin(1)))
    assert 0.1 < np.isfinite(distances).mean() < 0.9


@pytest.mark.parametrize("kind", KINDS)
def test_pairs_repeat_and_overlap_under_their_pose(kind):
    source, target, truth = simulate_pair(2, kind)
    np.testing.assert_array_equal(simulate_pair(2, kind)[0], source)
    assert (KDTree(target).query(move(truth, source))[0] < np.linalg.norm(source.std(0)) / 30).mean() > 0.2


def test_a_floor_plan_is_flat():
    assert np.linalg.eigvalsh(np.cov(simulate_pair(0, "floor plan")[0].T))[0] < 1e-12


def test_an_unknown_kind_is_named():
    with pytest.raises(ValueError, match=r"'moon'.*airborne"):
        simulate_scene(np.random.default_rng(0), "moon")


@pytest.mark.parametrize("seed", range(3))
def test_faults_leave_the_rest_of_a_scan_as_it_was(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(20_000, 3))

    def own_share(spoiled):
        return (KDTree(points).query(spoiled)[0] == 0).mean()

    assert own_share(faults.with_strays(rng, points, 0.4)) == pytest.approx(0.6, abs=1e-3)
    assert own_share(few := faults.thinned(rng, points)) == 1
    assert 600 <= len(few) <= 6000
    moved = faults.with_things_moved(rng, points)
    assert 0.68 < own_share(moved) * len(moved) / len(points) < 0.991


@pytest.mark.parametrize("seed", range(3))
def test_a_crooked_scene_keeps_its_true_poses_and_its_planes(seed):
    rng = np.random.default_rng(seed)
    walls = rng.uniform(-1, 1, (2, 50, 3))
    walls[0, :, 0] = walls[1, :, 1] = 1
    placed = PosedScan(walls.reshape(-1, 3), np.eye(4), np.zeros(3))
    one, other = faults.out_of_square(rng, [placed.reframed(pose(rng.normal(size=3))) for _ in range(2)])
    np.testing.assert_allclose(move(one.transform_to(other), one.points), other.points, atol=1e-9)
    np.testing.assert_allclose(one.viewpoint, 0, atol=1e-9)
    _, spreads, axes = zip(*(np.linalg.svd(wall - wall.mean(0)) for wall in np.split(one.points, 2)), strict=True)
    assert max(spread[2] for spread in spreads) < 1e-9
    assert 0.01 < abs(axes[0][2] @ axes[1][2]) < 0.8
