"""Files as other programs wrote them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from malca.io import load_pickle, read_points, read_transform, write_points


@pytest.mark.parametrize(("name", "width"), [("lidar_source.ply", 4), ("lidar_target.ply", 4), ("kitti_1380.pcd", 3)])
def test_binary(samples, name, width):
    body = (samples / name).read_bytes().partition(b"end_header\n" if name.endswith("ply") else b"DATA binary\n")[2]
    cloud = read_points(samples / name)
    assert_array_equal(
        np.column_stack([cloud.points, *cloud.fields.values()]), np.frombuffer(body, "<f4").reshape(-1, width)
    )


def test_range_scan(samples):
    expected = np.loadtxt(samples / "range_scan.ply", np.float32, skiprows=21, max_rows=15050)
    assert_array_equal(read_points(samples / "range_scan.ply"), expected)


def test_text(samples):
    bunny = read_points(samples / "bunny.xyz")
    assert_array_equal(np.c_[bunny.points, bunny.normals], np.loadtxt(samples / "bunny.xyz"))
    assert_array_equal(read_points(samples / "car_cloud401.csv"), np.loadtxt(samples / "car_cloud401.csv"))
    pose = samples / "lidar_source_to_target.txt"
    assert_array_equal(read_transform(pose), np.loadtxt(pose))


def test_fragment(samples):
    import torch

    path = samples / "cloud_bin_51.pth"
    assert_array_equal(read_points(path), torch.load(path, weights_only=False))


@pytest.mark.parametrize("name", ["predator_3DMatch.pkl", "geotransformer_3DMatch.pkl"])
def test_pair_lists(samples, name):
    np.testing.assert_equal(load_pickle(samples / name), pickle.loads((samples / name).read_bytes()))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("bunny.pcd", 397),
        ("no-color.ptx", 15),
        ("1.0_1.las", 1),
        ("simple1_3.las", 999),
        ("bunnyInt32.e57", 30571),
        ("epsg_4326.las", 5380),
    ],
)
@pytest.mark.filterwarnings("error")
def test_older_and_rarer_files_are_written_back_whole(samples, tmp_path, name, count):
    cloud = read_points(samples / "more" / name)
    write_points(tmp_path / name, cloud)
    back = read_points(tmp_path / name)
    assert len(back) == count
    np.testing.assert_equal((back.points, back.fields, back.frame), (cloud.points, cloud.fields, cloud.frame))
