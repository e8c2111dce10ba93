import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import (
    SUFFIXES,
    DataLossWarning,
    PointCloud,
    PointFileError,
    atomic_write,
    check_writable,
    read_points,
    write_points,
)

pytestmark = pytest.mark.filterwarnings("error")
NAMED = [".ply", ".npz", ".las", ".laz", ".e57", ".csv", ".xyz"]
WRITABLE = [suffix for suffix in SUFFIXES if suffix not in (".pth", ".pt", ".stl", ".xyzn", ".xyzrgb", ".glb", ".ptx")]


@st.composite
def clouds(draw):
    count = draw(st.integers(1, 12))
    width = draw(st.sampled_from([32, 64]))
    points = draw(arrays(f"f{width // 8}", (count, 3), elements=st.floats(-1e7, 1e7, width=width)))
    field_types = draw(st.lists(st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]), max_size=3))
    return PointCloud(points, fields={f"f{i}": draw(arrays(code, count)) for i, code in enumerate(field_types)})


@pytest.mark.parametrize("suffix", WRITABLE)
@settings(max_examples=15, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(cloud=clouds())
def test_round_trip(tmp_path, suffix, cloud):
    if suffix in (".bin", ".pcd"):
        cloud = replace(cloud, points=cloud.points.astype(np.float32))
    if suffix not in (*NAMED, ".pcd", ".txt", ".asc"):
        cloud = PointCloud(cloud.points)
    assume(np.count_nonzero(~cloud.points.any(axis=1)) < 2)  # More are missing returns.
    path = tmp_path / f"cloud{suffix.upper()}"
    write_points(path, cloud)
    back = read_points(path, columns=3)
    if suffix in (".las", ".laz"):
        assert_allclose(back.points, cloud.points, rtol=1e-15, atol=1e-8 * np.ptp(cloud.points, axis=0).max() + 1e-13)
    else:
        assert_array_equal(back.points.astype(cloud.points.dtype), cloud.points)
    if suffix in (".ply", ".pcd", ".e57", ".npy"):
        assert back.points.dtype == cloud.points.dtype
    for name, values in cloud.fields.items():
        assert_array_equal(back.fields[name].astype(values.dtype), values)


@pytest.mark.parametrize("first", NAMED)
@pytest.mark.parametrize("second", NAMED)
def test_fields_survive_a_move_and_a_change_of_format(tmp_path, survey, quarter_turn, first, second):
    write_points(tmp_path / f"a{first}", survey)
    write_points(tmp_path / f"b{second}", read_points(tmp_path / f"a{first}").transformed(quarter_turn))
    back = read_points(tmp_path / f"b{second}")
    assert_allclose(back.points, survey.points[:, [1, 0, 2]] * [-1, 1, 1] + [10, 20, 30], rtol=0, atol=1e-6)
    assert_allclose(back.normals, survey.normals[:, [1, 0, 2]] * [-1, 1, 1])
    for name, values in survey.fields.items():
        is_wide = name in ("red", "green", "blue") and back.fields[name].max() > 255
        assert_array_equal(back.fields[name], values * np.uint16(257) if is_wide else values)


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".e57", ".npy", ".csv", ".pts"])
def test_nan_rows_keep_their_place(tmp_path, suffix):
    points = np.array([[np.nan] * 3, [1, 2, 3], [np.nan] * 3, [4, 5, 6]])
    write_points(tmp_path / f"a{suffix}", points)
    assert_array_equal(read_points(tmp_path / f"a{suffix}"), points)


@pytest.mark.parametrize(
    ("suffix", "change", "loss"),
    [
        (".ply", {"viewpoint": [1, 2, 3]}, "viewpoint"),
        (".ply", {"fields": {"label": ["a"] * 40}}, "field 'label'"),
        (".ply", {"fields": {"time": np.arange(40) + 2**60}}, "last digits of 'time'"),
        (".las", {"fields": {"intensity": np.full(40, 0.5)}}, "intensity_extra"),
        (".las", {"points": np.r_[np.full((1, 3), np.nan), np.ones((39, 3))]}, "1 points that are NaN"),
        (".npy", {}, "names of the columns .x, y, z, intensity, red"),
        (".pts", {}, "names of the columns"),
        (".bin", {"points": np.ones((40, 3)), "fields": {"t": np.arange(40) + 2**30}}, "last digits of 't'"),
    ],
)
def test_what_a_format_cannot_hold_is_reported(tmp_path, survey, suffix, change, loss):
    with pytest.warns(DataLossWarning, match=loss):
        write_points(tmp_path / f"a{suffix}", replace(survey, **change))


@pytest.mark.parametrize("suffix", NAMED)
def test_awkward_fields_are_stored(tmp_path, survey, suffix):
    fields = {"2 words é": np.arange(40.0), "flag": np.arange(40) % 2 == 0, "pair": np.arange(80).reshape(40, 2)}
    write_points(tmp_path / f"a{suffix}", PointCloud(survey.points, fields=fields))
    stored = np.column_stack(list(read_points(tmp_path / f"a{suffix}").fields.values()))[:, -4:]
    assert_array_equal(stored, np.column_stack(list(fields.values())))


@pytest.mark.parametrize(
    "suffix", [".ply", ".pcd", ".las", ".laz", ".e57", ".npy", ".pts", ".npz", ".ptx", ".off", ".glb"]
)
@pytest.mark.parametrize("kept", [0, 0.02, 0.3, 0.6, 0.9])
def test_truncated_files_are_refused(tmp_path, saved, survey, suffix, kept):
    write_points(tmp_path / f"whole{suffix}", survey.points - survey.points[0] + 1)
    data = (tmp_path / f"whole{suffix}").read_bytes()
    with pytest.raises(PointFileError, match=rf"cut\{suffix}: "):
        read_points(saved(f"cut{suffix}", data[: int(kept * len(data))]))


@pytest.mark.parametrize("name", ["a.pcd", "a.ply", "a.bin", "a.txt"])
def test_las_under_another_name(tmp_path, survey, name):
    write_points(tmp_path / "a.las", survey)
    with pytest.raises(PointFileError, match=r"holds LAS.*rename.*laspy"):
        read_points((tmp_path / "a.las").rename(tmp_path / name))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_noise_is_refused(saved, suffix):
    with pytest.raises(PointFileError, match="noise"):
        read_points(saved(f"noise{suffix}", np.random.default_rng(0).bytes(4000)))


@pytest.mark.parametrize(
    ("suffix", "module", "package"),
    [
        (".las", "laspy", r"laspy\[lazrs\]"),
        (".laz", "lazrs", r"laspy\[lazrs\]"),
        (".glb", "trimesh", r"malca\[mesh\]"),
        (".e57", "pye57", "pye57"),
    ],
)
def test_missing_library_gives_the_install_command(tmp_path, monkeypatch, survey, suffix, module, package):
    write_points(tmp_path / f"a{suffix}", survey.points)
    monkeypatch.setitem(sys.modules, module, None)
    for call in (read_points, check_writable):
        with pytest.raises(ImportError, match=f'pip install "{package}"'):
            call(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [
        ("a.foo", PointFileError, "unknown extension"),
        ("a.pth", PointFileError, "only read"),
        ("no/a.ply", FileNotFoundError, "folder"),
    ],
)
def test_check_writable(tmp_path, name, error, cause):
    with pytest.raises(error, match=cause):
        check_writable(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_alone(tmp_path, saved, survey):
    path = saved("a.npy", "old")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(DataLossWarning):
            write_points(path, survey)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_write_replaces_only_at_the_end_and_keeps_permissions(saved):
    path = saved("a.txt", "old")
    path.chmod(0o640)
    mode = path.stat().st_mode
    with atomic_write(path) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old"
    assert (path.read_text(), path.stat().st_mode) == ("new", mode)


def test_import_is_light():
    code = "import sys, malca.io; print({'torch', 'numba', 'scipy', 'laspy', 'trimesh', 'pye57'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
