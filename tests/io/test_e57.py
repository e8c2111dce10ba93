import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import read_points, write_points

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
