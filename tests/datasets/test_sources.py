import pickle
import struct

import numpy as np
import pytest
import torch
import trimesh
from helpers import move, write_deforming_pair, write_log
from scipy.spatial import KDTree

from malca.datasets.meshes import read_anime
from malca.simulation.posed import true_places
from malca.training import open_training_data

NAMES = "train/room/cloud_bin_3.pth", "train/room/cloud_bin_0.pth"


def predator(folder, source, target, truth):
    listed = {"src": NAMES[:1], "tgt": NAMES[1:], "rot": truth[None, :3, :3], "trans": truth[None, :3, 3:]}
    fragments(folder / "data/indoor", folder / "configs/indoor/train_info.pkl", listed, source, target)


def geotransformer(folder, source, target, truth):
    listed = [{"pcd1": NAMES[0], "pcd0": NAMES[1], "rotation": truth[:3, :3], "translation": truth[:3, 3]}]
    fragments(folder / "data/3DMatch/data", folder / "data/3DMatch/metadata/train.pkl", listed, source, target)


def fragments(data, list_path, listed, *clouds):
    for folder in (data / "train/room", list_path.parent):
        folder.mkdir(parents=True)
    list_path.write_bytes(pickle.dumps(listed))
    for name, cloud in zip(NAMES, clouds, strict=True):
        torch.save(cloud, data / name, _use_new_zipfile_serialization=False)


def logged(folder, source, target, truth):
    np.save(folder / "cloud_bin_3.npy", source)
    np.save(folder / "cloud_bin_0.npy", target)
    write_log(folder / "gt.log", {(0, 3): truth})


def pose_files(folder, source, target, truth):
    for name, cloud, matrix in (("a", source, truth), ("b", target, np.eye(4))):
        np.savetxt(folder / f"{name}.txt", cloud)
        np.savetxt(folder / f"{name}.pose.txt", matrix)


@pytest.mark.parametrize("layout", [predator, geotransformer, logged, pose_files])
def test_scans_with_poses_come_in_one_scene(layout, room, tmp_path):
    layout(tmp_path, *room)
    data = open_training_data(str(tmp_path), rigid=True)
    for seed in range(3):
        scans = sorted(data.train(np.random.default_rng(seed)), key=lambda scan: len(scan.points) != len(room[0]))
        np.testing.assert_allclose(true_places(scans, 0, 1), move(room[2], room[0]), atol=1e-9)
        assert scans[0].viewpoint.tolist() == [0, 0, 0]


def test_scans_without_poses_are_cropped_and_a_far_origin_is_no_sensor(room, tmp_path):
    np.save(tmp_path / "scan.npy", room[0] + 1000)
    scans = open_training_data(str(tmp_path), rigid=True).train(np.random.default_rng(0))
    shares = [np.mean(KDTree(scan.points).query(true_places(scans, 0, 1))[0] < 0.04) for scan in scans[1:]]
    assert 0.2 < np.mean(shares) < 0.9
    assert scans[0].viewpoint is None


def test_a_test_split_is_never_trained_on(body, tmp_path):
    write_deforming_pair(tmp_path / "split/4DMatch/dog/a.npz", body[1], body[1], body[1])
    with pytest.raises(ValueError, match="no training split"):
        open_training_data(str(tmp_path), rigid=False)
    write_deforming_pair(tmp_path / "split/train/dog/a.npz", *body)
    for seed in range(4):
        scans = open_training_data(str(tmp_path), rigid=False).train(np.random.default_rng(seed))
        np.testing.assert_allclose(true_places(scans, 0, 1), body[2])
    with pytest.raises(ValueError, match="need a non-rigid preset"):
        open_training_data(str(tmp_path), rigid=True)


def test_anime_offsets_count_from_the_first_frame(tmp_path):
    ball, path = trimesh.creation.icosphere(1), tmp_path / "ball.anime"
    offsets = np.ones((2, 42, 3), "<f4") * np.float32([0.5, 0.25])[:, None, None]
    parts = struct.pack("<3i", 3, 42, 80), ball.vertices.astype("<f4"), ball.faces.astype("<i4"), offsets
    data = b"".join(map(bytes, parts))
    path.write_bytes(data)
    vertices, faces = read_anime(path)
    np.testing.assert_allclose(vertices, [ball.vertices + shift for shift in (0, 0.5, 0.25)], atol=1e-6)
    np.testing.assert_array_equal(faces, ball.faces)
    assert len(open_training_data(str(tmp_path), rigid=False).train(np.random.default_rng(0))) == 8
    for damaged in (data[:-1], data[:5], b"\xff" * 4 + data[4:], data[:516] + b"\x7f" * 4 + data[520:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"ball\.anime"):
            read_anime(path)


def test_a_file_of_objects_is_scanned_and_a_bad_one_is_named(tmp_path):
    corners, faces = np.vstack([np.eye(3), np.zeros(3)]), np.array([[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]])
    np.savez(tmp_path / "good.npz", **{"wedge/vertices": 50 * corners, "wedge/faces": faces})
    data = open_training_data(str(tmp_path / "good.npz"), rigid=True)
    assert data.description == "1 rigid objects"
    assert [len(scan.points) > 1000 for scan in data.train(np.random.default_rng(0))] == [True] * 8
    np.savez(tmp_path / "bad.npz", **{"wedge/vertices": corners, "wedge/faces": faces + 1})
    with pytest.raises(ValueError, match="wedge in"):
        open_training_data(str(tmp_path / "bad.npz"), rigid=True)


def test_a_folder_of_npz_files_holds_mesh_sequences_or_scans_by_their_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", vertices=np.eye(3)[None], faces=[[0, 1, 2]])
    assert open_training_data(str(tmp_path), rigid=False).description == "1 mesh sequences"
    np.savez(tmp_path / "a.npz", points=np.eye(3))
    assert "scans" in open_training_data(str(tmp_path), rigid=False).description
