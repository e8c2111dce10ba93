"""What `Registration.align` is given, it gives back."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import ReferenceFrame
from malca.io.motion import Affine
from malca.io.objects import move_like

POINTS, MOVED = [[1.0, 2, 3], [0, 0, 0], [0, 0, 0], [-40, 50, 6]], [[8, 21, 33], [0, 0, 0], [0, 0, 0], [-40, -20, 36]]


@pytest.fixture
def align(quarter_turn):
    return lambda given: move_like(given, Affine(quarter_turn), ReferenceFrame())


@pytest.mark.parametrize("make", [list, np.array, np.float32, torch.tensor, np.ma.array])
def test_arrays(align, make):
    given = make(POINTS)
    moved = align(given)
    assert (type(moved), getattr(moved, "dtype", None)) == (type(given), getattr(given, "dtype", None))
    assert_array_equal(moved, MOVED)
    assert_array_equal(given, POINTS)


def test_float32_is_widened_on_the_way_to_a_map(quarter_turn):
    quarter_turn[0, 3] = 5e6 + 0.1
    assert move_like(torch.tensor(POINTS), Affine(quarter_turn), ReferenceFrame())[0, 0].item() == 5e6 + 0.1 - 2


def test_flat_points_and_other_things(align):
    assert align(np.array([[1.0, 2]])).tolist() == [[8, 21, 30]]
    with pytest.raises(TypeError, match="cannot move a dict"):
        align({})


def test_open3d_objects_move_as_open3d_moves_them(align, quarter_turn):
    o3d = pytest.importorskip("open3d")
    mesh = o3d.geometry.TriangleMesh.create_cone().compute_vertex_normals().paint_uniform_color([1, 0, 0.5])
    cloud = mesh.sample_points_uniformly(50)
    cloud.estimate_covariances()
    for given, names in (
        (mesh, "vertices vertex_normals triangle_normals vertex_colors triangles"),
        (cloud, "points normals colors covariances"),
    ):
        moved, expected = align(given), type(given)(given).transform(quarter_turn)
        assert type(moved) is type(given)
        for name in names.split():
            assert_allclose(np.asarray(getattr(moved, name)), np.asarray(getattr(expected, name)), atol=1e-12)
    for given, tables in (
        (o3d.t.geometry.TriangleMesh.from_legacy(mesh), ["vertex", "triangle"]),
        (o3d.t.geometry.PointCloud.from_legacy(cloud), ["point"]),
    ):
        moved, expected = align(given), given.clone().transform(quarter_turn)
        assert type(moved) is type(given)
        for table in tables:
            for name, values in getattr(expected, table).items():
                assert_allclose(getattr(moved, table)[name].numpy(), values.numpy(), atol=1e-5)
