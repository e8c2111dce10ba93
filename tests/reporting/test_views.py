import numpy as np
import pytest
from helpers import move, pose
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from malca.reporting import views


def from_above(points, up=None):
    return views.view_from_above(points, views.normals_of(points), up)


@given(st.integers(0, 10_000))
def test_a_hall_in_any_frame_stands_on_its_floor_with_its_length_across_the_page(hall, seed):
    tilt = Rotation.random(rng=seed)
    if np.abs(tilt.as_matrix()[2]).max() > 0.95:  # some face is level, so z is believed
        return
    view = from_above(tilt.apply(hall(2000)))
    own = view.axes @ tilt.as_matrix()
    np.testing.assert_allclose(np.abs(own), np.eye(3), atol=0.04)
    assert own[2, 2] > 0
    assert np.linalg.det(view.axes) == pytest.approx(1)


def test_a_level_cloud_keeps_its_map_coordinates(hall):
    points = move(pose((0.02, 0, 0.5), (512_000, 5_403_000, 300)), hall(2000))
    view = from_above(points)
    np.testing.assert_array_equal(view(points), points)
    assert view.names == ("x", "y", "z")


def test_a_given_up_is_believed(hall):
    np.testing.assert_allclose(from_above(hall(2000), np.array([0, -9.8, 0])).axes[2], [0, -1, 0])


def test_ground_that_is_only_a_lidars_rings_is_still_the_ground():
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 900)
    rings = [radius * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) for radius in (5, 10, 15, 20)]
    walls = rng.uniform((-20, 20, 0), (20, 20, 4), (1500, 3)), rng.uniform((20, -20, 0), (20, 20, 4), (1500, 3))
    assert from_above(np.concatenate([*rings, *walls])).is_callers


def test_the_section_cuts_through_the_walls_and_lies_in_none(hall):
    turn = pose((0, 0, 0.4))
    points = move(turn, hall(8000))
    section = views.best_section(points, views.normals_of(points), move(turn, hall(8000, 1)))
    cut = section.view(points[section.holds(points)])
    assert section.length == pytest.approx(10, abs=0.2)
    assert np.ptp(cut[:, 2]) > 2.5
    assert ((cut[:, 2] < 0.01) | (np.abs(cut[:, 0] - 5) > 4.9)).all()


@pytest.mark.parametrize("middle", [1.5, 4.5])
def test_the_section_goes_where_both_clouds_are(hall, middle):
    points, others = hall(8000), hall(8000, 1)
    section = views.best_section(points, views.normals_of(points), others[np.abs(others[:, 1] - middle) < 0.5])
    assert section.view.origin[1] == pytest.approx(middle, abs=0.5)
