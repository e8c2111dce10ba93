from types import SimpleNamespace

import numpy as np
import pytest
import torch
import trimesh
from helpers import misplacement, need
from hypothesis import given, settings
from hypothesis import strategies as st

from malca import PointCloud, write_points
from malca.scans.inputs import clean_cloud

POINTS = np.random.default_rng(0).integers(1, 100, (40, 3)).astype(float)


@pytest.mark.parametrize(
    "cloud",
    [
        *(POINTS.astype(dtype) for dtype in ("f2", "f4", ">f8", "i1", "u2", "i8", np.longdouble)),
        np.asfortranarray(POINTS), POINTS[::-1].copy()[::-1], np.repeat(POINTS, 2, 1)[:, ::2],
        np.broadcast_to(POINTS, POINTS.shape),
        POINTS.tolist(), torch.tensor(POINTS, requires_grad=True), torch.tensor(POINTS).bfloat16(),
        torch.tensor(POINTS).int(),
        PointCloud(POINTS), trimesh.PointCloud(POINTS), SimpleNamespace(points=POINTS.tolist()),
        SimpleNamespace(point=SimpleNamespace(positions=torch.tensor(POINTS))),
    ],
)  # fmt: skip
def test_every_kind_of_array_gives_the_same_points(cloud):
    np.testing.assert_array_equal(clean_cloud(cloud, "source").points, POINTS)


def test_paths_and_their_viewpoints(tmp_path):
    write_points(tmp_path / "a.pcd", PointCloud(POINTS, viewpoint=[1, 2, 3]))
    cleaned = clean_cloud(str(tmp_path / "a.pcd"), "source")
    np.testing.assert_array_equal(cleaned.points, POINTS)
    assert cleaned.viewpoint.tolist() == [1, 2, 3]


def test_bad_rows_are_dropped_and_counted_and_the_input_is_untouched(registrar, room, room_result):
    source = np.concatenate([[[np.nan, 1, 1], [1, np.inf, 1]], room[0], np.zeros((5000, 3))])
    before, target = source.copy(), room[1].copy()
    result = registrar.register(source, target)
    assert result.dropped == (5002, 0)
    np.testing.assert_array_equal(result.transform, room_result.transform)
    np.testing.assert_array_equal(source, before)
    np.testing.assert_array_equal(target, room[1])


def test_one_point_at_the_origin_is_a_point_and_a_masked_one_is_not():
    assert clean_cloud(np.concatenate([POINTS, np.zeros((1, 3))]), "source").dropped_rows.size == 0
    assert clean_cloud(np.ma.masked_array(POINTS, np.eye(40, 3)), "source").dropped_rows.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("cloud", "message"),
    [
        ([], "0 distinct usable points among its 0 rows"),
        (POINTS[:1], "1 distinct"),
        (POINTS[:2], "2 distinct"),
        (np.ones((500, 3)), "1 distinct usable points among its 500 rows"),
        (np.full((50, 3), np.nan), "0 distinct usable points among its 50 rows"),
        (POINTS.T, r"shape \(N, 3\), got \(3, 40\)"),
        (POINTS[None], r"got \(1, 40, 3\)"),
        ([[1, 2, 3], [4, 5]], r"shape \(N, 3\)"),
        (None, "got NoneType"),
        (POINTS.astype(complex), "real numbers"),
        (np.broadcast_to(np.ones(3), (10**9, 3)), "the limit is 500,000,000"),
    ],
)
def test_bad_clouds_are_refused_by_name(registrar, cloud, message):
    with pytest.raises((TypeError, ValueError), match=f"target.*{message}"):
        registrar.register(POINTS, cloud)


@pytest.mark.parametrize(
    "option",
    [
        {"voxel_size": 0},
        {"voxel_size": np.nan},
        {"initial": np.eye(3)},
        {"initial": np.diag([1, 1, -1, 1])},
        {"initial": np.diag([2, 2, 2, 1])},
    ],
)
def test_bad_options_are_refused_by_name(registrar, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        registrar.register(POINTS, POINTS, **option)


@pytest.mark.parametrize("voxel_size", [1e-9, 1e-3, 1e6])
def test_a_voxel_size_in_the_wrong_unit_is_refused(registrar, room, voxel_size):
    with pytest.raises(ValueError, match="voxel size"):
        registrar.register(*room[:2], voxel_size=voxel_size)


@settings(max_examples=6)
@given(st.integers(10, 200), st.integers(10, 200), st.integers(1, 3), st.integers(0, 99))
def test_tiny_and_flat_clouds_give_a_finite_pose_and_no_false_success(registrar, n, m, dimensions, seed):
    rng = np.random.default_rng(seed)
    source, target = (rng.normal(size=(count, 3)) * (np.arange(3) < dimensions) for count in (n, m))
    result = registrar.register(source, target)
    assert np.linalg.det(result.transform) == pytest.approx(1)
    assert not result.success


def test_a_sparse_cloud(registrar, room):
    rng = np.random.default_rng(0)
    result = registrar.register(rng.permutation(room[0])[:3000], rng.permutation(room[1])[:3000])
    assert misplacement(result.transform, room[2], room[0]) < 0.05


def test_two_columns_have_no_height():
    np.testing.assert_array_equal(clean_cloud(POINTS[:, :2], "source").points, POINTS * (1, 1, 0))


@pytest.mark.parametrize("kind", ["trimesh", "open3d", "open3d.t"])
def test_a_mesh_is_its_surface_sampled_evenly(kind):
    mesh = trimesh.creation.box((1, 2, 4))
    if kind != "trimesh":
        need("open3d")
        import open3d as o3d

        mesh = o3d.t.geometry.TriangleMesh(np.array(mesh.vertices), np.array(mesh.faces))
        mesh = mesh.to_legacy() if kind == "open3d" else mesh
    on_side = np.isclose(clean_cloud(mesh, "source").points.abs(), (0.5, 1, 2))
    assert on_side.any(1).all()
    np.testing.assert_allclose(on_side.mean(0), np.array([8, 4, 2]) / 14, atol=1e-3)


def test_a_files_viewpoint_is_used_only_where_the_cloud_bears_it_out(registrar, room):
    def used(points, stated):
        scan = registrar.encoder().encode(registrar.prepare(PointCloud(points, viewpoint=stated)), 0.05, "origin")
        return scan.frame.to_caller(scan.viewpoint).numpy()

    shift = 2 * room[0].mean(0)
    np.testing.assert_allclose(used(room[0] + 5 * shift, 5 * shift), 5 * shift, atol=1e-4)
    np.testing.assert_allclose(used(room[0], shift), 0, atol=1e-4)
