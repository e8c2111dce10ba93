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
