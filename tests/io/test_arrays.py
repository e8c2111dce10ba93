"""The formats that hold a bare matrix, and pickles."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from malca.io import PointFileError, load_pickle, read_points, write_points

MATRIX = np.random.default_rng(0).uniform(-40, 40, (20, 5))


class Toucher:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(params=[False, True], ids=["legacy", "zip"])
def torch_saved(request, tmp_path):
    import torch

    def save(value):
        torch.save(value, tmp_path / "a.pth", _use_new_zipfile_serialization=request.param)
        return tmp_path / "a.pth"

    return save


@pytest.mark.parametrize("array", [MATRIX, np.asfortranarray(MATRIX, ">f4"), MATRIX.astype("i2"), MATRIX[:, :3]])
def test_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    cloud = read_points(tmp_path / "a.npy")
    assert_array_equal(cloud.points, array[:, :3])
    assert cloud.points.flags.writeable
    write_points(tmp_path / "a.npy", cloud)
    assert_array_equal(np.load(tmp_path / "a.npy"), array)


def test_structured_npy(tmp_path):
    np.save(tmp_path / "a.npy", np.rec.fromarrays(MATRIX.T, names="ring,z,y,x,intensity"))
    assert_array_equal(read_points(tmp_path / "a.npy"), MATRIX[:, [3, 2, 1]])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.ones((3, 500)), "transpose"),
        (np.ones((9, 1)), "shape"),
        (np.ones((0, 3)), "no points"),
        (np.array([{}]), "objects"),
    ],
)
def test_npy_that_is_not_points(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(PointFileError, match=cause):
        read_points(tmp_path / "a.npy")


def test_kitti_and_nuscenes_are_recognised(saved):
    kitti = np.c_[MATRIX[:, :3], np.linspace(0, 1, 20)].astype("<f4")
    nuscenes = np.c_[MATRIX[:, :3], np.linspace(0, 255, 20), np.arange(20)].astype("<f4")
    for name, matrix in (("a.bin", kitti), ("a.pcd.bin", nuscenes)):
        cloud = read_points(path := saved(name, matrix.tobytes()))
        assert_array_equal(np.c_[cloud.points, cloud.fields["intensity"]], matrix[:, :4])
        write_points(path, cloud)
        assert path.read_bytes() == matrix.tobytes()


@pytest.mark.parametrize("matrix", [MATRIX, MATRIX[:, :3], np.abs(MATRIX[:, :3]) / 40])
def test_other_widths_are_asked_for_even_if_four_divides_them(saved, matrix):
    path = saved("a.bin", matrix.astype("<f4").tobytes())
    with pytest.raises(PointFileError, match="`columns`"):
        read_points(path)
    assert_array_equal(read_points(path, columns=matrix.shape[1]), matrix[:, :3].astype("f4"))
    with pytest.raises(PointFileError, match="not 7 columns"):
        read_points(path, columns=7)


def test_pth(torch_saved):
    import torch

    tensor = torch.from_numpy(MATRIX)
    for value in (MATRIX, tensor, tensor.float()[3:, 1:], tensor.T.contiguous().T, tensor.half()):
        assert_array_equal(read_points(torch_saved(value)), np.asarray(value)[:, :3])
    cloud = read_points(torch_saved({"label": torch.arange(20), "coord": tensor[:, :3], "name": "a"}))
    assert_array_equal(np.c_[cloud.points, cloud.fields["label"]], np.c_[MATRIX[:, :3], np.arange(20)])
    with pytest.raises(PointFileError, match="holds a list"):
        read_points(torch_saved([tensor]))


def test_pickled_code_is_not_run(tmp_path, saved, torch_saved):
    payload = Toucher(tmp_path / "touched")
    with pytest.raises(PointFileError, match="only plain data"):
        read_points(torch_saved(payload))
    with pytest.raises(PointFileError, match="only plain data"):
        load_pickle(saved("a.pkl", pickle.dumps(payload)))
    assert not payload.path.exists()


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_of_data(saved, protocol):
    data = {
        "rot": [MATRIX, MATRIX.T, MATRIX.astype(">f4"), np.empty((0, 3))],
        "src": np.array(["a", "bc"]),
        "overlap": np.float32(0.5),
    }
    np.testing.assert_equal(load_pickle(saved("a.pkl", pickle.dumps(data, protocol))), data)


def test_object_arrays_are_refused(saved):
    with pytest.raises(PointFileError, match="not allowed"):
        load_pickle(saved("a.pkl", pickle.dumps(np.array([None]))))


@pytest.mark.parametrize("as_tensor", [False, True])
def test_mutated_pth_gives_an_error_or_a_cloud_of_no_more_points(saved, torch_saved, as_tensor):
    import torch

    data = torch_saved(torch.ones(4, 3) if as_tensor else np.ones((4, 3))).read_bytes()
    rng = np.random.default_rng(0)
    for _ in range(150):
        mutated = bytearray(data)
        mutated[rng.integers(len(data))] = rng.integers(256)
        try:
            cloud = read_points(saved("b.pth", bytes(mutated)))
        except PointFileError:
            continue
        assert 0 < len(cloud) <= 4


def test_two_columns_lie_at_z_0(tmp_path):
    np.save(tmp_path / "a.npy", MATRIX[:, :2])
    assert_array_equal(read_points(tmp_path / "a.npy"), np.c_[MATRIX[:, :2], np.zeros(20)])


def test_a_structured_npy_stays_structured(tmp_path, quarter_turn):
    np.save(path := tmp_path / "a.npy", np.array([(2**60 + 1, 1, 2, 3)], [("t", "i8"), *((n, "f8") for n in "XYZ")]))
    write_points(path, read_points(path).transformed(quarter_turn))
    assert (np.load(path).dtype.names, np.load(path).tolist()) == (("t", "X", "Y", "Z"), [(2**60 + 1, 8, 21, 33)])


def test_npz_keeps_its_names_and_other_arrays(tmp_path, quarter_turn):
    arrays = {
        "scan": [[1.0, 2, 3]] * 2,
        "normals": [[1.0, 0, 0]] * 2,
        "rgb": [[1, 2, 3]] * 2,
        "label": ["a", "b"],
        "k": np.eye(3),
    }
    np.savez_compressed(path := tmp_path / "a.npz", **arrays)
    write_points(path, read_points(path).transformed(quarter_turn))
    np.testing.assert_equal(dict(np.load(path)), arrays | {"scan": [[8, 21, 33]] * 2, "normals": [[0, 1, 0]] * 2})


def test_npz_with_two_clouds_is_refused_by_their_names(tmp_path):
    np.savez(tmp_path / "a.npz", source=MATRIX, target=MATRIX)
    with pytest.raises(PointFileError, match=r"source \(20, 5\), target"):
        read_points(tmp_path / "a.npz")
