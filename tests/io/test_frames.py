"""Coordinate systems, with laspy and pye57 as the other programs."""

import struct

import numpy as np
import pytest

from malca.io import (
    CoordinateSystem,
    DataLossWarning,
    PointCloud,
    ReferenceFrame,
    check_not_in_degrees,
    read_points,
    write_points,
)

laspy, pye57 = pytest.importorskip("laspy"), pytest.importorskip("pye57")
pytestmark = pytest.mark.filterwarnings("error")
DEGREES = 'GEOGCS["WGS 84",UNIT["degree",0.01745]]'
KINDS = ["wkt.las", "extended.las", "keys.las", "wkt.e57", "code.e57", "none.las", "none.ply"]


def wkt(code):
    return f'PROJCS["a map",{DEGREES},AUTHORITY["EPSG","{code}"]]'


def keys(model, key, code):
    return laspy.VLR("LASF_Projection", 34735, "", struct.pack("<12H", 1, 1, 0, 2, 1024, 0, 1, model, key, 0, 1, code))


def las(path, points, record=None, version="1.4", is_extended=False):
    header = laspy.LasHeader(version=version, point_format=6 if version == "1.4" else 1)
    header.scales, header.offsets = np.array([1e-7, 1e-7, 1e-2]), points[0].round()
    data = laspy.LasData(header)
    data.xyz = points
    record = laspy.vlrs.known.WktCoordinateSystemVlr(record) if isinstance(record, str) else record
    if is_extended:
        data.evlrs = laspy.vlrs.vlrlist.VLRList([record])
    elif record:
        data.vlrs.append(record)
    data.write(path)
    return read_points(path)


def cloud_in(path, points, code):
    if path.suffix == ".las":
        record = {"keys": keys(1, 3072, code), "none": None}.get(path.stem, wkt(code))
        return las(path, points, record, "1.2" if path.stem == "keys" else "1.4", path.stem == "extended")
    crs = {"wkt": CoordinateSystem(wkt(code)), "code": CoordinateSystem(f"EPSG:{code}")}.get(path.stem)
    write_points(path, PointCloud(points, frame=ReferenceFrame(crs)))
    return read_points(path)


def stated(path):
    if path.suffix == ".e57":
        with pye57.E57(str(path)) as file:
            return file.root["coordinateMetadata"].value()
    header = laspy.read(path).header
    records = [*header.vlrs, *(header.evlrs or ())]
    texts = [record.string for record in records if hasattr(record, "string")]
    assert header.version.minor < 4 or not records or header.global_encoding.wkt == bool(texts)
    return " ".join(texts + [str(key.value_offset) for record in records for key in getattr(record, "geo_keys", ())])


@pytest.mark.parametrize("source", KINDS)
@pytest.mark.parametrize("target", KINDS)
def test_the_output_is_in_the_targets_system(tmp_path, survey, quarter_turn, source, target):
    cloud, frame = (
        cloud_in(tmp_path / source, survey.points, 32633),
        cloud_in(tmp_path / target, survey.points, 25832).frame,
    )
    for path in (tmp_path / "out.laz", tmp_path / "out.e57"):
        moved = cloud.transformed(quarter_turn, frame)
        write_points(path, moved)
        assert "32633" not in stated(path)
        assert stated(path) == "" if target.startswith("none") else "25832" in stated(path)


def test_a_move_to_nowhere_drops_the_system_and_says_so(tmp_path, survey, quarter_turn):
    cloud = cloud_in(tmp_path / "wkt.las", survey.points, 32633)
    with pytest.warns(DataLossWarning, match="coordinate system"):
        write_points(tmp_path / "out.las", cloud.transformed(quarter_turn))
    assert stated(tmp_path / "out.las") == ""


@pytest.mark.parametrize(
    "record",
    [DEGREES, f'COMPD_CS["both",{DEGREES},VERT_CS["up"]]', 'GEODCRS["a",CS[ellipsoidal,2]]', keys(2, 2048, 4326), None],
)
def test_degrees_are_refused_by_name(tmp_path, record):
    cloud = las(tmp_path / "a.las", np.random.default_rng(0).random((50, 3)) * [0.01, 0.01, 30] + [11, 48, 500], record)
    with pytest.raises(ValueError, match="degrees"):
        check_not_in_degrees(cloud)


@pytest.mark.parametrize(("record", "offset"), [(wkt(32633), 0), (keys(1, 3072, 32633), 0), (None, 0), (DEGREES, 5e5)])
def test_lengths_are_not(tmp_path, record, offset):
    cloud = las(tmp_path / "a.las", np.random.default_rng(0).random((50, 3)) * [1, 1, 30] + offset, record)
    assert check_not_in_degrees(cloud) is None
