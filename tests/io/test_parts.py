import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import PointCloud, PointFileError, read_points, write_parts

COLOURS = ("red", "green", "blue")


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".laz", ".e57", ".csv", ".npz"])
def test_parts_that_differ_make_one_cloud(tmp_path, suffix):
    points = np.random.default_rng(0).random((9, 3))
    fields = [
        {"scan": np.uint8([0] * 3), **dict.fromkeys(COLOURS, np.uint8([1, 2, 255]))},
        {"scan": np.uint16([300] * 3), "weight": np.float32([1, 2, 3])},
        {"scan": np.uint8([2] * 3), **dict.fromkeys(COLOURS, np.uint16([1000, 2, 3]))},
    ]
    parts = (PointCloud(points[3 * k : 3 * k + 3], np.eye(3) if k == 1 else None, fields=fields[k]) for k in range(3))
    write_parts(tmp_path / f"a{suffix}", parts)
    cloud = read_points(tmp_path / f"a{suffix}")
    assert_allclose(cloud.points, points, atol=1e-7)
    assert_array_equal(cloud.normals, np.r_[np.full((3, 3), np.nan), np.eye(3), np.full((3, 3), np.nan)])
    assert_array_equal(cloud.fields["scan"], np.repeat([0, 300, 2], 3))
    assert_array_equal(cloud.fields["weight"], [np.nan] * 3 + [1, 2, 3] + [np.nan] * 3)
    assert_array_equal(cloud.fields["red"], [257, 514, 65535, 0, 0, 0, 1000, 2, 3])
    assert len(list(tmp_path.iterdir())) == 1


def test_no_parts(tmp_path):
    with pytest.raises(PointFileError, match="no points"):
        write_parts(tmp_path / "a.ply", [])
