import numpy as np
import pytest
from numpy.testing import assert_array_equal

from malca.io import PointCloud, PointFileError, read_points, write_points

POINTS = [[1.5, -2.25, 3.0], [500000.125, 5.0, 0.006]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2.25 3\n500000.125 5 6e-3",
        "  1.5\t -2.25   3 \r\n\r\n500000.125\t5\t6E-03\r\n\x1a",
        "1.5 -2.25 3\r500000.125 5 .006\r",
        "1.5\t\t-2.25\t\t3\n500000.125\t\t5\t\t0.006\n",
        "\ufeffX , Y , Z\n1.5 , -2.25 , 3\n500000.125 , +5 , 0.006\n",
        "x;y;z\n1,5;-2,25;3\n500000,125;5;0,006\n",
        "1,5 -2,25 3\n500000,125 5 0,006\n",
        '"x","y","z"\n"1,5","-2,25","3"\n"500000,125","5","0,006"\n',
        "sep=;\nSite 4, north wall;;\n;;\nX (m);Y (m);Z (m);\n1.5;-2.25;3;\n;;;\n500000.125;5;0.006;\n",
        "x,y,z\nm,m,m\n1.5,-2.25,3\nx,y,z\n500000.125,5,0.006\n",
        "//X Y Z Scalar field\n2\n1.5 -2.25 3 7\n500000.125 5 0.006 8\n",
        "# made 1 2 3\n1.5 -2.25 3\n# next\n500000.125 5 0.006\n",
        "1\n1.5 -2.25 3\n1\n500000.125 5 0.006\n",
        ",z,y,x\n0,3,-2.25,1.5\n1,0.006,5,500000.125\n",
        'Name,Northing,Easting,Elevation,Code\nP1,-2.25,1.5,3,"wall, top"\nP2,5,500000.125,0.006,\n',
        "x,y,z,Intensität\n1.5,-2.25,3,\n500000.125,5,0.006,NA\n".encode("cp1252"),
    ],
)
def test_as_people_save_it(saved, text):
    assert read_points(saved("a.TXT", text)).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x y z\n", "no points"),
        ("1\n3\n", "no points"),
        ("1 2 3\n4 5", "line 2 has 2 values"),
        ("1 2 3\n4 5 6 7\n", "line 2 has 4 values"),
        ("1 2 3\n4 five 6\n", "line 2: 'five'"),
        ("1 2 3 0.6 0 0.8\n4 5 6 0.6x 0 0.8\n", "column 4 mixes numbers with '0.6x'"),
        ("1 2x 3\n4 5 6\n", "line 1 is neither"),
        ("3\n1 2 3\n4 5 6\n", "promises 3 points"),
        ("1\n1 2 3\n4 5 6\n", "says 1 points"),
        ("1,234;2.5;3\n", "line 1: '2.5' is ambiguous"),
        ("x,y,z\n1,5,2,5,3,5\n", "decimal mark"),
        ("1,512,2,534,3,511\n7,112,2,834,3,611\n", "decimal mark"),
        ("0,1,2\n1.5,2.5,3.5\n", "pandas"),
        ("1,5.5,6,7\n2,8,9,1\n3,2,3,4\n", "point number"),
        ("P1,5,6,7\n", "'P1' is not a coordinate"),
        ("a,b,c,d\n5,6,7,8\n", "cannot tell"),
        ("lat,lon,alt\n48.1,11.5,500\n", "latitudes"),
        ("x,y,z,x\n5,6,7,8\n", "two columns"),
        ("1 0 0 5\n0 1 0 6\n0 0 1 7\n0 0 0 1\n", "transform"),
        ("1 2 3\n4 5 6\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_damaged_or_ambiguous(saved, text, cause):
    with pytest.raises(PointFileError, match=rf"a\.txt: .*{cause}"):
        read_points(saved("a.txt", text))


@pytest.mark.parametrize(
    ("name", "row", "fields", "has_normals"),
    [
        ("a.xyz", "0.6 0 0.8", [], True),
        ("a.xyz", "0.6 0.6 0.8", ["column_4", "column_5", "column_6"], False),
        ("a.asc", "10 20 30 0.6 0 0.8", ["red", "green", "blue"], True),
        ("a.pts", "-1200 10 20 30", ["intensity", "red", "green", "blue"], False),
    ],
)
def test_columns_without_names(saved, name, row, fields, has_normals):
    cloud = read_points(saved(name, f"1 2 3 {row}\n"))
    assert (list(cloud.fields), cloud.normals is not None) == (fields, has_normals)


@pytest.mark.parametrize("suffix", [".csv", ".txt"])
def test_labels_are_written_back(saved, tmp_path, suffix):
    write_points(tmp_path / f"b{suffix}", read_points(saved("a.csv", 'x,y,z,code\n1,2,3,"a, ""b"""\n4,5,6,\n')))
    assert read_points(tmp_path / f"b{suffix}").fields["code"].tolist() == ['a, "b"', ""]


@pytest.mark.parametrize("cell", ["NA", "#N/A", "#VALUE!", "#DIV/0!"])
def test_a_missing_value_makes_a_nan_row_and_is_no_comment(saved, cell):
    cloud = read_points(saved("a.csv", f"x,y,z\n{cell},2,3\n4,5,6\n{cell},8,9\n"))
    assert_array_equal(cloud, [[np.nan, 2, 3], [4, 5, 6], [np.nan, 8, 9]])


def test_numpy_reads_what_is_written(tmp_path, survey):
    write_points(tmp_path / "a.xyz", survey)
    assert_array_equal(np.loadtxt(tmp_path / "a.xyz")[:, :6], np.c_[survey.points, survey.normals])


def test_line_numbers_and_decimal_marks_carry_across_blocks(saved, monkeypatch):
    monkeypatch.setattr("malca.io.text_rows.TEXT_ROWS", 2)
    with pytest.raises(PointFileError, match="line 6: '1,234' is ambiguous"):
        read_points(saved("a.txt", "x;y;z\n" + "1.5;2;3\n" * 4 + "1,234;2;3\n"))


def test_a_changed_byte_gives_an_error_or_spoils_at_most_its_own_row(saved):
    rows = [[1.5, -2.25, 3.125], [4.5, 5.25, 6.125], [7.5, 8.25, 9.125]]
    data = ("3\nx,y,z\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)).encode()
    for position in range(len(data)):
        for byte in b'7 ,\n"#\xff\0':
            try:
                cloud = read_points(saved("a.csv", data[:position] + bytes([byte]) + data[position + 1 :]))
            except PointFileError:
                continue
            assert len(cloud) == 3
            assert sum(row != right for row, right in zip(cloud.points.tolist(), rows, strict=True)) <= 1


@pytest.mark.parametrize(
    "cells",
    [
        ["1700000000123456789", "1700000000123456790", "18000000001234567891"],
        ["1700000000123456789", "", "1700000000123456791"],
        ["1700000000123456789", "1700000000123456791", "NA"],
        ["1700000000.123456789", "1700000000.123456790", "1700000001.000000001"],
        ["123456789012345678901234567", "1", "2"],
        ["100123", "100124", "000125"],
        ["1.50", "2.00", "3"],
        ["1e5", "+5", "1E-3"],
        ["-0", "1_000", "0x1F"],
        ["12", "13", "12A"],
        ["", "", "wall"],
        ['"a, b"', "Tür", "2024-01-02 10:00"],
    ],
)
@pytest.mark.parametrize("block_rows", [2, 100])
def test_what_does_not_move_comes_out_as_it_went_in(saved, monkeypatch, quarter_turn, cells, block_rows):
    monkeypatch.setattr("malca.io.text_rows.TEXT_ROWS", block_rows)
    text = "Site 4\nTag (id),X (m),note,Y (m),Z (m)\n" + "".join(f"{cell},{{0}},{cell},{{1}},{{2}}\n" for cell in cells)
    path = saved("a.csv", text.format(1, 2, 3))
    write_points(path, read_points(path).transformed(quarter_turn))
    assert path.read_text() == text.format(8.0, 21.0, 33.0)
    write_points(path.with_suffix(".txt"), read_points(path))
    assert path.with_suffix(".txt").read_text().splitlines()[-1].endswith((cells[-1], f'"{cells[-1]}"'))


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.csv", "x;y;z;i\n1,5;2;3;0,50\n", "x;y;z;i\n8,0;21,5;33,0;0,50\n"),
        ("a.xyz", "# EPSG:32633\n# north wall\n1.5\t2\t3\t007\n", "# north wall\n8.0\t21.5\t33.0\t007\n"),
        ("a.pts", "1\n1 2 3 -5 1 2 3\n1\n1 2 3 -6 4 5 6\n", "2\n8.0 21.0 33.0 -5 1 2 3\n8.0 21.0 33.0 -6 4 5 6\n"),
        ("a.csv", "x,y\n1,2\n", "x,y,z\n8.0,21.0,30.0\n"),
        ("a.txt", "1.5 2\n", "8.0 21.5 30.0\n"),
        ("a.xyzrgb", "1 2 3 1 0 0\n", "8.0 21.0 33.0 1 0 0\n"),
        ("a.xyzn", "1 2 3 5 0 0\n", "8.0 21.0 33.0 0 5 0\n"),
        ("a.csv", "x,y,z,Tür\n1,2,3,ä\n", "x,y,z,Tür\n8.0,21.0,33.0,ä\n"),
    ],
)
def test_the_layout_is_kept(saved, quarter_turn, name, before, after):
    path = saved(name, before.encode("cp1252"))
    write_points(path, read_points(path).transformed(quarter_turn))
    assert path.read_text("cp1252") == after


def test_stamps_are_integers_and_codes_are_labels(saved, tmp_path):
    cloud = read_points(saved("a.csv", "x,y,z,t,id,w\n1,2,3,1700000000123456789,000123,0.50\n"))
    assert (cloud.fields["t"].tolist(), cloud.fields["id"].tolist()) == ([1700000000123456789], ["000123"])
    cloud.fields["w"][0] = 0.125
    write_points(tmp_path / "b.csv", cloud)
    assert (tmp_path / "b.csv").read_text().endswith(",000123,0.125\n")
    with pytest.warns(UserWarning, match="leading zeros of 'id'"):
        write_points(tmp_path / "b.pcd", cloud)
    assert read_points(tmp_path / "b.pcd").fields["t"].tolist() == [1700000000123456789]


@pytest.mark.parametrize("suffix", [".xyz", ".xyzn", ".xyzrgb", ".pts", ".ply"])
@pytest.mark.filterwarnings("ignore::malca.io.DataLossWarning")
def test_open3d_reads_what_is_written(tmp_path, survey, suffix):
    o3d = pytest.importorskip("open3d")
    fields = {name: survey.fields[name] for name in ("intensity", "red", "green", "blue")}
    write_points(
        tmp_path / f"a{suffix}", PointCloud(survey.points, None if suffix == ".pts" else survey.normals, fields=fields)
    )
    loaded = o3d.io.read_point_cloud(str(tmp_path / f"a{suffix}"))
    assert_array_equal(loaded.points, survey.points)
    if suffix in (".xyzn", ".ply"):
        assert_array_equal(loaded.normals, survey.normals)
    if suffix in (".xyzrgb", ".pts", ".ply"):
        np.testing.assert_allclose(np.asarray(loaded.colors)[:, 0] * 255, fields["red"], atol=1e-4)
