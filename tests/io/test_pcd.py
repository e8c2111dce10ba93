import struct
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import PointFileError, read_points, write_points

pypcd4 = pytest.importorskip("pypcd4")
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


def test_the_grid_and_the_sensor_are_kept_but_a_viewer_moves_nothing_twice(saved, quarter_turn):
    path = saved("a.pcd", pcd("binary", "1 2 3 1 0 0 0"))
    cloud = replace(read_points(path), points=POINTS - POINTS[0])
    write_points(path, cloud)
    assert pypcd4.PointCloud.from_path(path).metadata.viewpoint == (1, 2, 3, 1, 0, 0, 0)
    write_points(path, cloud.transformed(quarter_turn))
    header = pypcd4.PointCloud.from_path(path).metadata
    assert (header.width, header.height, header.viewpoint) == (3, 2, (0, 0, 0, 1, 0, 0, 0))
    assert_allclose(read_points(path).viewpoint, [8, 21, 33])
    target = read_points(saved("b.pcd", pcd("ascii", "0 0 0.5 0 1 0 0")))
    write_points(path, cloud.transformed(quarter_turn, target.frame))
    assert pypcd4.PointCloud.from_path(path).metadata.viewpoint == (0, 0, 0.5, 0, 1, 0, 0)


@pytest.mark.parametrize("colour_type", ["u1", "u2"])
def test_open3d_reads_what_is_written_from_doubles(tmp_path, survey, colour_type):
    o3d = pytest.importorskip("open3d")
    colours = np.column_stack([survey.fields[name] for name in ("red", "green", "blue")])
    wide = colours if colour_type == "u1" else colours * np.uint16(257) | 1
    fields = survey.fields | dict(zip(("red", "green", "blue"), wide.T, strict=True))
    cloud = replace(survey, points=survey.points - [500_000, 5_400_000, 0], fields=fields)
    write_points(tmp_path / "a.pcd", cloud)
    loaded = o3d.io.read_point_cloud(str(tmp_path / "a.pcd"))
    assert_allclose(loaded.points, cloud.points, atol=2e-5)
    assert_allclose(loaded.normals, cloud.normals, atol=1e-7)
    assert_allclose(np.asarray(loaded.colors) * 255, colours, atol=1e-9)
    back = read_points(tmp_path / "a.pcd")
    np.testing.assert_equal(back.fields, fields)


@pytest.mark.parametrize("suffix", [".pcd", ".bin"])
def test_map_coordinates_are_refused_with_a_format_that_holds_them(tmp_path, survey, suffix):
    with pytest.raises(PointFileError, match=r"float32.*\.ply"):
        write_points(tmp_path / f"a{suffix}", survey)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "header",
    [
        "# .PCD v.5\nVERSION .5\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2",
        "# .PCD v.6\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH 2\nPOINTS 2",
        "COLUMNS x y z\nPOINTS 2",
    ],
)
def test_versions_before_0_7(saved, header):
    assert read_points(saved("a.pcd", f"{header}\nDATA ascii\n1 2 3\n4 5 6\n")).points.tolist() == [
        [1, 2, 3],
        [4, 5, 6],
    ]


@pytest.mark.parametrize("cell", [str(0xFF102031), repr(float(np.uint32(0x102031).view("f4")))])
def test_a_packed_colour_in_text_is_a_float_or_its_bits(saved, cell):
    text = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 1\nDATA ascii\n1 2 3 {cell}\n"
    assert [values[0] for values in read_points(saved("a.pcd", text)).fields.values()] == [0x10, 0x20, 0x31]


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
