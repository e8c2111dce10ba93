import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import DataLossWarning, PointFileError, read_points, write_points

laspy = pytest.importorskip("laspy")


@pytest.fixture(params=[("1.2", 3, ".las"), ("1.4", 8, ".laz")], ids=str)
def source(request, tmp_path, survey):
    version, point_format, suffix = request.param
    header = laspy.LasHeader(version=version, point_format=point_format)
    header.scales, header.offsets = np.full(3, 0.01), np.array([500_000, 5_400_000, 0])
    header.add_extra_dim(laspy.ExtraBytesParams("height", "i2", scales=np.array([0.1]), offsets=np.array([0.0])))
    header.add_extra_dim(laspy.ExtraBytesParams("triple", "3u2"))
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('LOCAL_CS["site"]'))
    data = laspy.LasData(header)
    data.x, data.y, data.z = survey.points.T
    for name in ("intensity", "classification", "red"):
        data[name] = survey.fields[name]
    data.gps_time, data.height, data.triple = np.arange(40) / 7, np.arange(40) / 10, np.arange(120).reshape(40, 3)
    data.write(tmp_path / f"source{suffix}")
    return tmp_path / f"source{suffix}"


def test_an_unmoved_cloud_is_written_back_bit_for_bit(source, tmp_path):
    write_points(tmp_path / "copy.las", read_points(source))
    before, after = laspy.read(source), laspy.read(tmp_path / "copy.las")
    assert after.points.array.tobytes() == before.points.array.tobytes()
    assert after.header.version == before.header.version
    assert after.header.vlrs.get("WktCoordinateSystemVlr")[0].string == 'LOCAL_CS["site"]'


def test_a_moved_cloud_is_not_rounded_to_the_old_grid(source, tmp_path):
    shift = np.eye(4)
    shift[:3, 3] = [-3e7, 0.004, 0]
    cloud = read_points(source)
    write_points(tmp_path / "moved.laz", cloud.transformed(shift, cloud.frame))
    before, after = laspy.read(source), laspy.read(tmp_path / "moved.laz")
    assert after.header.are_points_compressed
    assert_allclose(after.xyz, before.xyz + shift[:3, 3], rtol=0, atol=1e-6)
    assert_allclose(after.header.mins, after.xyz.min(axis=0))
    assert_array_equal(after.classification, before.classification)


def test_losing_the_coordinate_system_is_reported(source, tmp_path):
    with pytest.warns(DataLossWarning, match="coordinate system"):
        write_points(tmp_path / "a.ply", read_points(source))


@pytest.mark.parametrize("what", ["points", "records"])
def test_huge_counts_are_refused(source, saved, what):
    data = bytearray(source.read_bytes())
    struct.pack_into("<I", data, 100 if what == "records" else 247 if data[25] == 4 else 107, 4_000_000_000)
    with pytest.raises(PointFileError, match="truncated"):
        read_points(saved(f"a{source.suffix}", bytes(data)))


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("version", "point_format"), [("1.2", 3), ("1.4", 6)])
@pytest.mark.parametrize("counted", [0, 300, 50_000, 50_099])
def test_a_header_that_counts_too_few_points_is_refused(tmp_path, saved, suffix, version, point_format, counted):
    data = laspy.LasData(laspy.LasHeader(version=version, point_format=point_format))
    data.xyz = np.random.default_rng(0).random((50_100, 3)) * 1e4
    data.write(tmp_path / f"a{suffix}")
    assert len(read_points(tmp_path / f"a{suffix}")) == 50_100
    content = bytearray((tmp_path / f"a{suffix}").read_bytes())
    struct.pack_into("<I", content, 247 if version == "1.4" else 107, counted)
    with pytest.raises(PointFileError, match=f"counts {counted:,} points, but the file holds"):
        read_points(saved(f"b{suffix}", bytes(content)))


def with_waveforms(path, version, is_external):
    """Returns the record of samples."""
    data = laspy.LasData(laspy.LasHeader(version=version, point_format=4 if version == "1.3" else 9))
    data.xyz = np.random.default_rng(0).random((10, 3))
    data.x_t, data.wavepacket_offset = np.full(10, 1e-4), 60 + np.arange(10) * 20
    data.header.global_encoding.value |= 4 if is_external else 2
    data.write(path)
    record = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 200) + bytes(range(200))
    if is_external:
        path.with_suffix(".wdp").write_bytes(record)
    else:
        content = bytearray(path.read_bytes())
        struct.pack_into("<Q", content, 227, len(content))
        if version == "1.4":
            struct.pack_into("<QI", content, 235, len(content), 1)
        path.write_bytes(content + record)
    return record


@pytest.mark.parametrize("version", ["1.3", "1.4"])
@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_waveforms_are_kept_and_their_directions_turn(tmp_path, quarter_turn, version, is_external, suffix):
    record, path = with_waveforms(tmp_path / "a.las", version, is_external), tmp_path / f"b{suffix}"
    cloud = read_points(tmp_path / "a.las")
    cloud.fields["longer_records"] = np.arange(10.0)
    write_points(path, cloud.transformed(quarter_turn))
    back = laspy.read(path)
    assert_allclose(np.c_[back.x_t, back.y_t, back.z_t], [[0, 1e-4, 0]] * 10, atol=1e-10)
    assert_array_equal(back.wavepacket_offset, 60 + np.arange(10) * 20)
    holder = path.with_suffix(".wdp") if is_external else path
    assert holder.read_bytes()[back.header.start_of_waveform_data_packet_record :] == record
    assert len(back.evlrs or ()) == (version == "1.4" and not is_external)
    assert len(read_points(path)) == 10
    with pytest.warns(DataLossWarning, match="waveform"):
        write_points(tmp_path / "b.ply", cloud)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_version_1_0_is_written_back(tmp_path, saved, quarter_turn, suffix):
    data = laspy.LasData(laspy.LasHeader(version="1.1", point_format=1))
    data.xyz = np.array([[1.0, 2, 3]])
    data.write(tmp_path / "a.las")
    content = (tmp_path / "a.las").read_bytes()
    cloud = read_points(saved("a.las", content[:25] + b"\0" + content[26:]))
    write_points(tmp_path / f"b{suffix}", cloud.transformed(quarter_turn))
    back = laspy.read(tmp_path / f"b{suffix}")
    assert (str(back.header.version), back.xyz.round(6).tolist()) == ("1.0", [[8, 21, 33]])


def test_normals_in_extra_bytes_turn_under_their_own_names(tmp_path, quarter_turn):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.add_extra_dims([laspy.ExtraBytesParams(f"normal {axis}", "f4") for axis in "xyz"])
    data = laspy.LasData(header)
    data.xyz, data["normal x"] = np.array([[1.0, 2, 3]]), [1]
    data.write(tmp_path / "a.las")
    write_points(tmp_path / "b.las", read_points(tmp_path / "a.las").transformed(quarter_turn))
    assert [laspy.read(tmp_path / "b.las")[f"normal {axis}"][0] for axis in "xyz"] == [0, 1, 0]
