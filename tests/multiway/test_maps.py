import numpy as np
import pytest
import trimesh
from helpers import misplacement, move, pose

from malca.multiway import tiles
from malca.simulation.sensors import Scanner
from malca.simulation.shapes import box, cylinder, join
from malca.simulation.sites import simulate_map

FRAME = pose((0.2, -0.1, 1), (5e5, 4e6, 100))


@pytest.fixture(scope="module")
def floor():
    """A map of about 40 times a scan's area, in map coordinates and with a bad row; and scans with their true poses."""
    points, scans = simulate_map(0, 13, 2)
    return np.vstack([[np.nan] * 3, move(FRAME, points)]), [(scan.points, FRAME @ scan.pose) for scan in scans]


@pytest.fixture(scope="module")
def prepared(registrar, floor):
    return registrar.prepare(floor[0])


def test_scans_are_found_in_a_map_that_is_encoded_once(registrar, floor, prepared, monkeypatch):
    for scan, truth in floor[1]:
        result = registrar.register(scan, prepared)
        assert result.success
        assert misplacement(result.transform, truth, scan) < 0.005
        assert result.dropped == (0, 1)
        np.testing.assert_array_equal(floor[0][result.matches.target_rows], result.matches.target_points)
        monkeypatch.setattr(tiles, "_encode_block", None)


def test_the_map_may_be_the_source(registrar, floor, prepared):
    scan, truth = floor[1][0]
    result = registrar.register(prepared, scan)
    assert result.success
    assert misplacement(result.inverse, truth, scan) < 0.005


def test_a_good_initial_pose_needs_no_tiles(registrar, floor, monkeypatch):
    monkeypatch.setattr(tiles, "_encode_block", None)
    scan, truth = floor[1][0]
    result = registrar.register(scan, floor[0], initial=truth @ pose((0, 0, 0.05), (0.3, 0, 0)))
    assert result.success
    assert misplacement(result.transform, truth, scan) < 0.005


def test_refine_works_at_the_scans_resolution(registrar, floor, prepared):
    scan, truth = floor[1][0]
    result = registrar.refine(scan, prepared, truth @ pose((0, 0, 0.02), (0.1, 0, 0)))
    assert result.success
    assert result.voxel_size == registrar.prepare(scan).own_size
    assert misplacement(result.transform, truth, scan) < 0.005
    np.testing.assert_array_equal(floor[0][result.matches.target_rows], result.matches.target_points)


def test_a_scan_from_elsewhere_is_refused(registrar, prepared, site):
    assert not registrar.register(site[5].points, prepared).success


def test_copies_in_a_map_are_all_candidates(registrar):
    points, (scan,) = simulate_map(1, 7, 1)
    shifts = [pose(shift=(200 * k, 0, 0)) for k in range(4)]
    result = registrar.register(scan.points, np.vstack([move(shift, points) for shift in shifts]))
    assert not result.success
    assert "several copies" in result.reason
    for shift in shifts:
        assert min(misplacement(each.transform, shift @ scan.pose, scan.points) for each in result.candidates) < 0.01


@pytest.mark.parametrize(("side", "seed", "turn"), [(7, 6, 4.0), (10, 8, 2.0)])
def test_a_turned_copy_in_a_small_map_is_not_overlooked(registrar, side, seed, turn):
    points, (scan,) = simulate_map(seed, side, 1)
    places = [pose((0, 0, turn * k), (45.3 * k, 0, 0)) for k in range(3 if side == 7 else 2)]
    site = registrar.prepare(np.vstack([move(place, points) for place in places]))
    assert not registrar.register(scan.points, site).success
    chosen = registrar.register(scan.points, site, initial=places[1] @ scan.pose)
    assert chosen.success
    assert misplacement(chosen.transform, places[1] @ scan.pose, scan.points) < 0.01


@pytest.mark.parametrize("copies", [1, 3])
def test_a_whole_model_is_found_in_one_view_of_its_copies(registrar, copies):
    """Its far side is on no map, and must not count against it."""
    thing = join(
        [box((0.5, 0.25, 0.3), yaw=0.3), cylinder(0.1, 0.55, (0.2, 0.15, 0)), box((0.15, 0.4, 0.15), (-0.25, 0.1, 0.2))]
    )
    eye = np.array([0, -3, 2.5])
    places = [pose((0, 0, turn), (x, 0, 0)) for turn, x in ((0.5, 0), (2.5, -1.2), (4.5, 1.2))[:copies]]
    scene = join(
        [box((5, 3.5, 0.1), (0, 0, -0.1)), *(move(place, thing.reshape(-1, 3)).reshape(-1, 3, 3) for place in places)]
    )
    view = Scanner(np.random.default_rng(0), scene).depth_view(eye, np.pi / 2, -0.65, 1.2, 9, 1e-4, 600) - eye
    result = registrar.register(trimesh.Trimesh(**trimesh.triangles.to_kwargs(thing)), view)
    assert result.success == (copies == 1)
    assert ("several copies" in result.reason) == (copies == 3)
    for place in places:
        truth = pose(shift=-eye) @ place
        assert min(misplacement(each.transform, truth, thing[:, 0]) for each in result.candidates) < 0.005
