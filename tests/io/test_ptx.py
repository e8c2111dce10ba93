import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import PointFileError, count_scans, read_points, read_scan, write_points

UNMOVED = "1\n2\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"
TURNED = "2\n1\n10 20 30\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1\n"
TEXT = UNMOVED + "1 2 3 0.25 1 2 3\n4 5 6 0.75 4 5 6\n" + TURNED + "1 2 3 0.125 7 8 9\n0 0 0 0.5\n"


def test_scans_are_placed_and_can_be_read_singly(saved):
    cloud = read_points(path := saved("a.ptx", TEXT))
    assert_array_equal(cloud.points, [[1, 2, 3], [4, 5, 6], [8, 21, 33], [np.nan] * 3])
    assert (cloud.fields["scan"].tolist(), cloud.fields["red"].tolist()) == ([0, 0, 1, 1], [1, 4, 7, 0])
    assert count_scans(path) == 2
    assert (read_scan(path, 1).points[0].tolist(), read_scan(path, 1).viewpoint.tolist()) == ([8, 21, 33], [10, 20, 30])
    with pytest.raises(PointFileError, match="no scan 2"):
        read_scan(path, 2)


def test_a_move_changes_only_the_poses(saved, quarter_turn):
    path = saved("a.ptx", TEXT)
    write_points(path, read_points(path).transformed(quarter_turn))
    lines = path.read_text().splitlines()
    assert lines[:2] + lines[12:14] == ["1", "2", "2", "1"]
    assert_allclose(np.loadtxt(lines[18:22]).T, quarter_turn @ quarter_turn, atol=1e-12)
    assert_allclose(np.loadtxt(lines[22:]), [[1, 2, 3, 0.125, 7, 8, 9], [0, 0, 0, 0.5, 0, 0, 0]])


def test_a_rounded_rotation_adds_no_error_on_the_way_to_e57(saved, tmp_path):
    cloud = read_points(saved("a.ptx", TURNED.replace("0 1 0 0\n", "0.001 1 0 0\n") + "100 2 3 0.5\n4 5 6 0.5\n"))
    write_points(tmp_path / "a.e57", cloud)
    assert_allclose(read_points(tmp_path / "a.e57").points, cloud.points, rtol=0, atol=1e-9)
