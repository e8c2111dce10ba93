from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import PointCloud, count_scans, read_points, read_scan, write_points
from malca.io.stations import Station, Stations

pye57 = pytest.importorskip("pye57")
LOCAL = {"cartesianX": np.array([1.0, 4]), "cartesianY": np.array([2.0, 5]), "cartesianZ": np.array([3.0, 6])}
POSE = {"rotation": np.array([0.5**0.5, 0, 0, 0.5**0.5]), "translation": np.array([10.0, 20, 30])}


def e57(path, *scans):
    with pye57.E57(str(path), "w") as file:
        for fields, pose in scans:
            file.write_scan_raw(LOCAL | fields, **pose)
    return path


def test_the_pose_places_the_points_and_the_sensor(tmp_path):
    cloud = read_points(e57(tmp_path / "a.e57", ({"cartesianInvalidState": np.int8([0, 2])}, POSE)))
    assert_allclose(cloud.points, [[8, 21, 33], [np.nan] * 3])
    assert_array_equal(cloud.viewpoint, [10, 20, 30])


def test_an_identity_pose_is_no_viewpoint(tmp_path):
    assert read_points(e57(tmp_path / "a.e57", ({}, {}))).viewpoint is None


def test_scans_are_merged_in_the_frame_of_the_file(tmp_path):
    cloud = read_points(e57(tmp_path / "a.e57", ({}, {}), ({"intensity": np.array([0.25, 0.5])}, POSE)))
    assert_allclose(cloud.points, [[1, 2, 3], [4, 5, 6], [8, 21, 33], [5, 24, 36]])
    assert_array_equal(cloud.fields["scan"], [0, 0, 1, 1])
    assert_array_equal(cloud.fields["intensity"], [np.nan, np.nan, 0.25, 0.5])
    assert cloud.viewpoint is None


def test_a_moved_scan_is_the_same_scan_with_a_new_pose(tmp_path, quarter_turn):
    write_points(tmp_path / "b.e57", read_points(e57(tmp_path / "a.e57", ({}, POSE))).transformed(quarter_turn))
    with pye57.E57(str(tmp_path / "b.e57")) as file:
        assert_allclose(file.read_scan_raw(0)["cartesianX"], LOCAL["cartesianX"])
        assert_allclose(file.read_scan(0, ignore_missing_fields=True)["cartesianX"], [-11, -14])
        assert_allclose(file.scan_position(0), [[-10, 30, 60]])


def test_spherical_coordinates(tmp_path):
    lib = pye57.libe57
    values = {"sphericalRange": [2.0, 3], "sphericalAzimuth": [np.pi / 2, 0], "sphericalElevation": [0, np.pi / 2]}
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        image = file.image_file
        scan, prototype = lib.StructureNode(image), lib.StructureNode(image)
        arrays, buffers = file.make_buffers(list(values), 2)
        for name in values:
            prototype.set(name, lib.FloatNode(image, 0.0))
            arrays[name][:] = values[name]
        points = lib.CompressedVectorNode(image, prototype, lib.VectorNode(image, True))
        scan.set("points", points)
        file.data3d.append(scan)
        writer = points.writer(buffers)
        writer.write(2)
        writer.close()
    assert_allclose(read_points(tmp_path / "a.e57").points, [[0, 2, 0], [0, 0, 3]], atol=1e-12)


def test_pye57_reads_what_is_written_with_its_defaults(tmp_path, survey):
    stamps = np.arange(40) + 2**60
    write_points(tmp_path / "a.e57", replace(survey, fields=survey.fields | {"stamp": stamps}))
    with pye57.E57(str(tmp_path / "a.e57")) as file:
        scan = file.read_scan(0, colors=True, intensity=True)
    assert_array_equal(np.column_stack([scan[name] for name in LOCAL]), survey.points)
    assert_array_equal([scan["colorRed"], scan["intensity"]], [survey.fields["red"], survey.fields["intensity"]])
    assert_array_equal(read_points(tmp_path / "a.e57").fields["stamp"], stamps)


def test_stated_limits_and_descriptions_are_kept(tmp_path, quarter_turn):
    limits = {"intensityLimits": {"intensityMinimum": -2048, "intensityMaximum": 2047.0}}
    limits["colorLimits"] = {
        f"color{c}{end}": top for c in ("Red", "Green", "Blue") for end, top in (("Minimum", 0), ("Maximum", 4095))
    }
    fields = dict.fromkeys(("red", "green", "blue", "intensity"), np.uint16([0, 257]))
    stations = Stations([Station(2, description=limits | {"name": "north", "temperature": 11.5})])
    write_points(tmp_path / "a.e57", PointCloud(np.eye(3)[:2], fields=fields, metadata={"stations": stations}))
    write_points(tmp_path / "b.e57", read_points(tmp_path / "a.e57").transformed(quarter_turn))
    with pye57.E57(str(tmp_path / "b.e57")) as file:
        header = file.get_header(0)
        assert (header.intensityMinimum, header.intensityMaximum, header.temperature) == (-2048, 2047, 11.5)
        assert (header["colorLimits"]["colorBlueMaximum"].value(), header["name"].value()) == (4095, "north")
    assert_array_equal(read_points(tmp_path / "b.e57").fields["red"], [0, 257])


def test_several_scans_stay_several_and_can_be_read_singly(tmp_path, quarter_turn):
    path = e57(tmp_path / "a.e57", ({}, {}), ({"intensity": np.array([0.25, 0.5])}, POSE))
    assert count_scans(path) == 2
    assert_allclose(read_scan(path, 1).points, [[8, 21, 33], [5, 24, 36]])
    write_points(path, read_points(path).transformed(quarter_turn))
    with pye57.E57(str(path)) as file:
        assert_allclose([file.read_scan(index)["cartesianX"] for index in range(2)], [[8, 5], [-11, -14]])
        assert_allclose(file.scan_position(1), [[-10, 30, 60]])
        assert ["intensity" in file.get_header(index).point_fields for index in range(2)] == [False, True]


def test_photographs_are_kept_and_move(tmp_path, quarter_turn):
    lib, path = pye57.libe57, tmp_path / "a.e57"
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(LOCAL)
        photograph, blob = lib.StructureNode(file.image_file), lib.BlobNode(file.image_file, 5)
        photograph.set("jpegImage", blob)
        file.root["images2D"].append(photograph)
        blob.write(np.arange(5, dtype=np.uint8), 0, 5)
    write_points(path, read_points(path).transformed(quarter_turn))
    with pye57.E57(str(path)) as file:
        photograph = file.root["images2D"][0]
        assert photograph["jpegImage"].read_buffer().tolist() == [0, 1, 2, 3, 4]
        assert [photograph["pose"]["translation"][axis].value() for axis in "xyz"] == [10, 20, 30]
