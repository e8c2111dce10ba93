import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import maximum_filter

from malca.geometry.range_image import EMPTY, RangeImages, dilate
from malca.geometry.transforms import sphere_points


@given(st.integers(8, 30))
def test_a_pixel_holds_the_nearest_of_its_points_and_a_ray_has_one_pixel(side):
    points, eyes = 10 * torch.randn(500, 3), torch.tensor([[0.0, 0, 0], [60, 20, 0]])
    views = RangeImages(points, eyes, side)
    np.testing.assert_allclose(views.ranges, torch.cdist(eyes.double(), points.double()), rtol=1e-5)
    for view, eye in enumerate(eyes):
        expected = np.full(side * side, EMPTY, "f4")
        np.minimum.at(expected, views.pixels[view], views.ranges[view])
        inside = expected.reshape(side, side)[1:-1, 1:-1]
        np.testing.assert_array_equal(views.nearest[view], np.pad(inside, 1, constant_values=EMPTY))
        assert (views.locate(eye + 3 * (points - eye))[0][view] == views.pixels[view]).mean() > 0.99


def test_pixels_have_equal_solid_angles():
    rays = sphere_points(100_000)
    views = RangeImages(rays[rays[:, 2] > -0.8], torch.zeros(1, 3), 20)
    counts = np.bincount(views.pixels[0], minlength=400).reshape(20, 20)[5:15, 5:15]
    assert counts.max() < 1.08 * counts.min()


def test_points_that_are_not_finite_fall_on_the_border():
    views = RangeImages(torch.randn(100, 3), torch.tensor([[0.0, 0, 9]]), 8)
    pixels = views.locate(torch.tensor([[torch.nan, 0, 0], [torch.inf, 0, 0], [0, -torch.inf, 0]]))[0]
    assert (views.nearest.take(pixels) == EMPTY).all()


@given(st.integers(1, 9))
def test_dilation_equals_scipy(side):
    images = torch.randn(3, side, side).numpy()
    np.testing.assert_array_equal(dilate(images), maximum_filter(images, (1, 3, 3), mode="nearest"))
