"""Whatever has a direction turns with the points, and what is missing stays missing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

from malca.io import DataLossWarning, PointCloud, read_points, write_points

ROTATION = Rotation.from_rotvec([0.4, -1.1, 0.7])
RNG = np.random.default_rng(0)
POINTS, UNITS = RNG.normal(size=(200, 3)), Rotation.random(200, rng=1).apply([0, 0, 1])


def similarity(scale=1.0, shift=(1, 2, 3)):
    return np.block([[scale * ROTATION.as_matrix(), np.c_[list(shift)]], [np.array([0, 0, 0, 1])]])


def named(names, matrix):
    return dict(zip(names.split(), matrix.T, strict=True))


def stacked(cloud, names):
    return np.column_stack([cloud.fields[name] for name in names.split()])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("x_t y_t z_t", 2 * ROTATION.apply(UNITS)),
        ("vx vy vz", 2 * ROTATION.apply(UNITS)),
        ("scalar_Nx scalar_Ny scalar_Nz", ROTATION.apply(UNITS)),
        ("principal_curvature_x principal_curvature_y principal_curvature_z", ROTATION.apply(UNITS)),
        ("vp_x vp_y vp_z", 2 * ROTATION.apply(UNITS) + np.array([1, 2, 3])),
        ("f_dc_0 f_dc_1 f_dc_2", UNITS),
    ],
)
def test_fields_follow_a_similarity_as_their_kind_does(names, expected):
    moved = PointCloud(POINTS, UNITS, fields=named(names, UNITS)).transformed(similarity(2))
    assert_allclose(stacked(moved, names), expected, atol=1e-12)
    assert_allclose(moved.normals, ROTATION.apply(UNITS), atol=1e-12)


def splat_colours(cloud, directions, degree):
    """(N, rgb), by SciPy's harmonics; the first three are -y, z and -x, as in 3D Gaussian Splatting."""
    angles, basis = (np.arccos(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])), []
    for band in range(1, degree + 1):
        for order in range(-band, band + 1):
            value = sph_harm_y(band, abs(order), *angles) * (2**0.5 if order else 1)
            basis.append(value.imag if order < 0 else value.real)
    assert_allclose(np.transpose(basis[:3]), 0.4886025119 * directions[:, [1, 2, 0]] * [-1, 1, -1], atol=1e-9)
    rest = np.column_stack([cloud.fields[f"f_rest_{k}"] for k in range(3 * len(basis))])
    return np.einsum("nck,kn->nc", rest.reshape(len(cloud), 3, -1), basis)


def splat_covariances(cloud):
    axes = Rotation.from_quat(stacked(cloud, "rot_0 rot_1 rot_2 rot_3"), scalar_first=True).as_matrix()
    axes = axes * np.exp(stacked(cloud, "scale_0 scale_1 scale_2"))[:, None]
    return axes @ axes.transpose(0, 2, 1)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("is_warp", [False, True])
def test_a_moved_splat_looks_the_same_from_the_moved_camera(tmp_path, degree, is_warp):
    names = "rot_0 rot_1 rot_2 rot_3 scale_0 scale_1 scale_2 " + " ".join(
        f"f_rest_{k}" for k in range(3 * degree * (degree + 2))
    )
    values = np.random.default_rng(0).normal(size=(200, len(names.split()))).astype("f4")
    cloud = PointCloud(POINTS.astype("f4"), fields=named(names, values))
    turns = Rotation.random(200, rng=2) if is_warp else ROTATION
    jacobians = 2 * turns.as_matrix().reshape(-1, 3, 3)
    write_points(
        tmp_path / "a.ply", cloud.moved(lambda p: (p, jacobians)) if is_warp else cloud.transformed(similarity(2))
    )
    moved = read_points(tmp_path / "a.ply")
    assert {values.dtype for values in (moved.points, *moved.fields.values())} == {np.dtype("f4")}
    assert_allclose(splat_colours(moved, turns.apply(UNITS), degree), splat_colours(cloud, UNITS, degree), atol=1e-5)
    expected = jacobians @ splat_covariances(cloud) @ jacobians.transpose(0, 2, 1)
    assert_allclose(splat_covariances(moved), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("suffix", [".xyz", ".npy", ".pts"])
@pytest.mark.parametrize("flaw", ["odd", "two decimals", "one decimal", "few"])
def test_unnamed_normals_turn_despite_flaws(tmp_path, suffix, flaw):
    normals = UNITS.round({"two decimals": 2, "one decimal": 1}.get(flaw, 6))
    normals[::7] = {"odd": [0.5, 0.5, 0], "few": [0, 0, 0]}.get(flaw, normals[::7])
    save, load = (np.save, np.load) if suffix == ".npy" else (np.savetxt, np.loadtxt)
    save(path := tmp_path / f"a{suffix}", np.c_[POINTS, RNG.random(200) / 20, normals])
    write_points(path, read_points(path).transformed(similarity()))
    assert_allclose(load(path)[:, 4:], ROTATION.apply(normals), atol=1e-12)


def test_colours_from_0_to_1_are_no_normals(tmp_path):
    np.savetxt(tmp_path / "a.xyz", np.c_[POINTS, RNG.normal(0.58, 0.03, (200, 3))])
    assert read_points(tmp_path / "a.xyz").normals is None


def test_ply_face_normals_and_cameras_move(saved, quarter_turn):
    def properties(names):
        return "".join(f"property float {name}\n" for name in names)

    camera = [part + axis for part in ("view_p", "x_axis", "y_axis", "z_axis") for axis in "xyz"]
    header = f"ply\nformat ascii 1.0\ncomment crs EPSG:32633\nelement vertex 3\n{properties('xyz')}element face 1\n"
    header += f"property list uchar int vertex_indices\n{properties(['nx', 'ny', 'nz'])}"
    header += f"element camera 1\n{properties(camera)}"
    path = saved("a.ply", header + "end_header\n0 0 0\n0 1 0\n0 0 1\n3 0 1 2 1 0 0\n1 2 3 1 0 0 0 1 0 0 0 1\n")
    write_points(path, read_points(path).transformed(quarter_turn))
    assert_allclose(np.frombuffer(path.read_bytes()[-60:], "<f4"), [0, 1, 0, 8, 21, 33, 0, 1, 0, -1, 0, 0, 0, 0, 1])
    assert b"EPSG" not in path.read_bytes()


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".las", ".e57", ".ptx", ".npy", ".npz", ".xyz", ".bin"])
def test_missing_returns_stay_missing(tmp_path, suffix):
    write_points(tmp_path / f"a{suffix}", np.r_[POINTS, np.zeros((5, 3))])
    write_points(tmp_path / f"b{suffix}", read_points(tmp_path / f"a{suffix}", columns=3).transformed(similarity()))
    back = read_points(tmp_path / f"b{suffix}", columns=3).points
    assert_allclose(back[:200], ROTATION.apply(POINTS) + np.array([1, 2, 3]), atol=1e-6)
    assert_array_equal(back[200:], np.full((5, 3), np.nan if suffix in (".e57", ".ptx") else 0))


def test_missing_returns_do_not_coarsen_a_las_in_map_coordinates(tmp_path):
    moved = PointCloud(np.r_[POINTS, np.zeros((5, 3))]).transformed(similarity(shift=(5e5, 5e6, 0)))
    with pytest.warns(DataLossWarning, match="5 points"):
        write_points(tmp_path / "a.las", moved)
    assert_allclose(read_points(tmp_path / "a.las").points, moved.points[:200], rtol=0, atol=1e-6)


def test_one_point_at_the_origin_is_a_point():
    assert PointCloud([[0, 0, 0], [1, 0, 0]]).transformed(similarity()).points[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("suffix", [".ply", ".npy", ".npz", ".e57", ".xyz", ".obj", ".las"])
def test_float32_map_coordinates_are_not_rounded_again(tmp_path, suffix):
    points, shift = (POINTS * 30_000 + [5e5, 5.4e6, 0]).astype("f4"), np.eye(4)
    shift[:3, 3] = 0.2
    write_points(tmp_path / f"a{suffix}", PointCloud(points).transformed(shift))
    assert_allclose(read_points(tmp_path / f"a{suffix}").points, points.astype(float) + 0.2, rtol=0, atol=1e-3)
