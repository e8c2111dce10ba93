import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import PointFileError, read_points, write_points

ENCODINGS = ["ascii", "binary", "binary_compressed"]
RECORDS = np.array(
    [(500000.123456789 + i, 5400000.987654321, i, 0x102030, (i, 10 + i)) for i in range(6)],
    [("x", "<f8"), ("y", "<f8"), ("z", "<f8"), ("rgb", "<u4"), ("pair", "<i2", 2)],
)
POINTS = np.column_stack([RECORDS[axis] for axis in "xyz"])


def pcd(encoding, viewpoint="0 0 0 1 0 0 0", height=2):
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z rgb pair\nSIZE 8 8 8 4 2\nTYPE F F F U I\nCOUNT 1 1 1 1 2\n"
        f"WIDTH 3\nHEIGHT {height}\nVIEWPOINT {viewpoint}\nPOINTS {3 * height}\nDATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + "".join(f"{x}  {y}\t{z} {rgb} {a} {b} \r\n" for x, y, z, rgb, (a, b) in RECORDS).encode()
    if encoding == "binary":
        return header + RECORDS.tobytes()
    plain = b"".join(RECORDS[name].tobytes() for name in RECORDS.dtype.names)
    literal_runs = b"".join(b"\x1f" + plain[start : start + 32] for start in range(0, len(plain), 32))
    return header + struct.pack("<II", len(literal_runs), len(plain)) + literal_runs


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_declared_types_are_obeyed(saved, encoding):
    cloud = read_points(saved("a.pcd", pcd(encoding)))
    assert_array_equal(cloud.points, POINTS)
    assert_array_equal(cloud.fields["pair"], RECORDS["pair"])
    assert [cloud.fields[name][0] for name in ("red", "green", "blue")] == [0x10, 0x20, 0x30]
    assert cloud.viewpoint is None


def test_padding_is_dropped(saved):
    cloud = read_points(saved("a.pcd", pcd("binary").replace(b"rgb pair", b"_ _") + bytes(100)))
    assert_array_equal(cloud.points, POINTS)
    assert cloud.fields == {}


def test_the_grid_is_kept_and_the_sensor_moves(saved, quarter_turn):
    path = saved("a.pcd", pcd("binary", "1 2 3 1 0 0 0"))
    write_points(path, read_points(path).transformed(quarter_turn))
    header = dict(line.split(" ", 1) for line in path.read_bytes().decode("latin-1").split("\n")[:10])
    assert (header["WIDTH"], header["HEIGHT"]) == ("3", "2")
    assert_allclose(np.array(header["VIEWPOINT"].split(), float), [8, 21, 33, 0.5**0.5, 0, 0, 0.5**0.5])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("height", [1, 3, 10**12])
def test_a_false_count_is_refused(saved, encoding, height):
    with pytest.raises(PointFileError, match="header"):
        read_points(saved("a.pcd", pcd(encoding, height=height)))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_changed_header_byte_gives_an_error_or_the_same_values(saved, encoding):
    data, rng = pcd(encoding), np.random.default_rng(0)
    for position in range(data.index(b"DATA") + len(encoding) + 5):
        mutated = bytearray(data)
        mutated[position] = rng.choice(list(b"09 \n-x\xff\0"))
        try:
            points = read_points(saved("a.pcd", bytes(mutated))).points
        except PointFileError:
            continue
        assert_array_equal(points, POINTS)
