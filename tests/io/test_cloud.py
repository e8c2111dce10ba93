import numpy as np
import pytest
from numpy.testing import assert_array_equal

from malca.io import PointCloud, PointFileError, read_points, read_transform, write_points, write_transform


def test_transform_moves_points_and_viewpoint_and_only_turns_normals(quarter_turn):
    cloud = PointCloud([[1, 2, 3]], [[1.0, 0, 0]], [0, 0, 1], {"intensity": [7]})
    moved = cloud.transformed(quarter_turn)
    assert np.asarray(moved).tolist() == [[8, 21, 33]]
    assert moved.normals.tolist() == [[0, 1, 0]]
    assert moved.viewpoint.tolist() == [10, 20, 31]
    assert moved.fields["intensity"].tolist() == [7]
    assert cloud.points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("suffix", [".ply", ".npy", ".npz", ".e57"])
@pytest.mark.parametrize(("shift", "stored_type"), [(1, np.float32), (5e6, np.float64)])
def test_float32_is_widened_in_files_only_when_it_moves_far(tmp_path, suffix, shift, stored_type):
    points = np.random.default_rng(0).uniform(-5, 5, (20, 3)).astype(np.float32)
    transform = np.eye(4)
    transform[:3, 3] = shift
    write_points(tmp_path / f"a{suffix}", PointCloud(points).transformed(transform))
    stored = read_points(tmp_path / f"a{suffix}").points
    assert stored.dtype == stored_type
    assert np.abs(stored - (points.astype(float) + shift)).max() < 1e-6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": np.zeros((4, 5))}, "shape"),
        ({"normals": np.zeros((3, 3))}, "3 normals for 4 points"),
        ({"fields": {"a": np.zeros(5)}}, "field 'a'"),
        ({"fields": {"x": np.zeros(4)}}, "taken"),
    ],
)
def test_inconsistent_clouds_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        PointCloud(**{"points": np.zeros((4, 3)), **arguments})


def test_transform_files_keep_every_digit(tmp_path):
    matrix = np.eye(4)
    matrix[:3] = np.random.default_rng(0).normal(size=(3, 4)) * [1, 1, 1, 1e6]
    write_transform(tmp_path / "t.txt", matrix)
    assert_array_equal(np.loadtxt(tmp_path / "t.txt"), matrix)
    assert_array_equal(read_transform(tmp_path / "t.txt"), matrix)


@pytest.mark.parametrize("spell", [str, lambda matrix: "\ufeff# pose\r\n" + str(matrix.tolist()).replace("],", "\r\n")])
def test_transforms_as_people_paste_them(saved, quarter_turn, spell):
    assert_array_equal(read_transform(saved("t.txt", spell(quarter_turn))), quarter_turn)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n", "12 values on 3 lines"),
        ("1 0 0 0\n0 1 0 0\n0 0 1 0\n5 6 7 1\n", "transposed"),
        ("1 0 0 nan\n0 1 0 0\n0 0 1 0\n0 0 0 1\n", "NaN"),
    ],
)
def test_bad_transform_files(saved, text, cause):
    with pytest.raises(PointFileError, match=rf"t\.txt.*{cause}"):
        read_transform(saved("t.txt", text))
