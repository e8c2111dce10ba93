"""Unknown scale, and a known vertical."""

import numpy as np
import pytest
import trimesh
from helpers import mean_gap, misplacement, move, pose

from malca.simulation import simulate_pair
from malca.simulation.shapes import box, join


@pytest.fixture(scope="module")
def hall():
    return simulate_pair(1, "hall", overlap=0.9)


def shrunk(truth, factor):
    return truth @ np.diag([1 / factor] * 3 + [1])


@pytest.mark.parametrize(("factor", "share"), [(0.003, 1), (1.1, 1), (420, 0.5)])
def test_any_factor_is_found_also_for_half_of_a_cloud(registrar, hall, factor, share):
    whole, target, truth = hall
    source = factor * whole[whole[:, 0] <= np.quantile(whole[:, 0], share)]
    result = registrar.register(source, target, scale=True)
    assert result.success
    assert result.scale == pytest.approx(1 / factor, rel=1e-3)
    assert misplacement(result.transform, shrunk(truth, factor), source) < 0.005
    np.testing.assert_allclose(result.align(source), move(result.transform, source), atol=1e-9)
    np.testing.assert_array_equal(result.matches.source_points, source[result.matches.source_rows])
    assert np.nanmedian(np.abs(result.distances(source))) < 0.02


def test_refine_corrects_the_scale_of_its_initial_pose(registrar, hall):
    source, target, truth = hall
    assert registrar.refine(7 * source, target, shrunk(truth, 7.1), scale=True).scale == pytest.approx(1 / 7, rel=1e-3)
    with pytest.raises(ValueError, match="initial"):
        registrar.refine(7 * source, target, shrunk(truth, 7.1))


def test_a_body_in_another_unit(nonrigid, body):
    source, target, truth = body
    result = nonrigid.register(40 * source, target, scale=True)
    assert result.scale == pytest.approx(1 / 40, rel=0.08)
    assert mean_gap(result.warp(40 * source), truth) < 0.05
    assert result.reliability(40 * source).mean() > 0.5


def test_the_vertical_settles_a_room_that_also_fits_upside_down(registrar):
    """An L-shaped hall of equal arms, with nothing in it."""
    room = trimesh.Trimesh(
        **trimesh.triangles.to_kwargs(join([box((6, 2, 2.5), (3, 1, 0)), box((2, 6, 2.5), (1, 3, 0))]))
    )
    source, target = (trimesh.sample.sample_surface(room, 20_000, seed=seed)[0] for seed in (0, 1))
    frame = pose((1, 0.5, 0), (3, 0, 1))
    truth = frame @ pose((0.02, 0, 0)) @ pose((0, 0, 2))
    assert not registrar.register(source, move(truth, target)).success
    result = registrar.register(source, move(truth, target), up=[(0, 0, 1), frame[:3, 2]])
    assert result.success
    assert misplacement(result.transform, truth, source) < 0.002


@pytest.mark.parametrize("up", [(0, 0, 0), (0, 1), [(0, 0, 1)] * 3])
def test_a_bad_vertical_is_refused(registrar, room, up):
    with pytest.raises(ValueError, match="up must be"):
        registrar.register(*room[:2], up=up)
