import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import bend, sheet
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from malca import WarpField

MATRIX, SHIFT = np.array([[1, 0.5, 0], [0, 2, 0], [0.3, 0, 1]]), np.array([5e5, 4.5e6, 100])


def affine_field(points):
    return WarpField(points, points @ MATRIX.T + SHIFT, np.tile(MATRIX, (len(points), 1, 1)))


@given(st.integers(1, 30), st.integers(0, 99))
def test_an_affine_map_is_exact_everywhere(count, seed):
    rng = np.random.default_rng(seed)
    field, points = affine_field(rng.normal(size=(count, 3))), rng.normal(size=(50, 3)) * 10.0 ** rng.integers(-2, 9)
    normals = rng.normal(size=(50, 3))
    moved, turned = field.move(points, normals)
    np.testing.assert_allclose(moved, points @ MATRIX.T + SHIFT, rtol=1e-12, atol=1e-6)
    expected = normals @ np.linalg.inv(MATRIX)
    np.testing.assert_allclose(
        turned, expected * np.sqrt((normals**2).sum(1) / (expected**2).sum(1))[:, None], atol=1e-9
    )


def test_it_passes_through_its_samples_and_has_no_jumps():
    points = sheet(60)
    field = WarpField(points, bend(points, 0.3), np.tile(np.eye(3), (60, 1, 1)))
    np.testing.assert_allclose(field(points), field.places, atol=1e-6)
    path = np.linspace((-0.5, -0.4, 0), (0.5, 0.3, 0), 200_000)
    assert np.linalg.norm(np.diff(field(path), axis=0), axis=1).max() < 1e-3


def test_tensors_empty_input_and_rows_that_are_not_finite():
    field = affine_field(sheet(20))
    moved = field(torch.tensor([[0, 0, 0], [torch.nan, 0, 0], [0, torch.inf, 0]]))
    np.testing.assert_allclose(moved, [SHIFT, [np.nan] * 3, [np.nan] * 3])
    assert field(np.empty((0, 3))).shape == (0, 3)


def test_it_survives_saving_and_pickling(tmp_path):
    field = affine_field(sheet(20))
    expected = field(sheet(9))
    field.save(tmp_path / "warp")
    for copy in (WarpField.load(tmp_path / "warp"), pickle.loads(pickle.dumps(field))):
        np.testing.assert_array_equal(copy(sheet(9)), expected)


def test_format_1_opens_whole():
    field = WarpField.load(Path(__file__).parent / "stored/warp-format-1.safetensors")
    np.testing.assert_array_equal(field.points, np.eye(3))
    np.testing.assert_allclose(field([[1, 2, 3]]), [MATRIX @ (1, 2, 3) + SHIFT], rtol=1e-12)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "something else"),
        ({"malca_warp_field": "9"}, "version 9.*upgrade"),
        ({"malca_warp_field": "1"}, "shapes"),
    ],
)
def test_other_files_are_refused(tmp_path, metadata, message):
    save_file(dict.fromkeys(("points", "places", "jacobians"), np.ones((2, 3))), tmp_path / "warp", metadata)
    with pytest.raises(ValueError, match=message):
        WarpField.load(tmp_path / "warp")
