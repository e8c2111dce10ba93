import numpy as np
import pytest
from helpers import move
from scipy.spatial import KDTree

from malca.simulation import simulate_pair
from malca.simulation.raycast import cast_rays
from malca.simulation.surveys import KINDS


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
