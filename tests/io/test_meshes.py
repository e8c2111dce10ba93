"""Meshes in and out, with trimesh as the other program."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from malca.io import PointCloud, PointFileError, ReferenceFrame, read_points, write_points
from malca.io.objects import move_like

trimesh = pytest.importorskip("trimesh")
Image = pytest.importorskip("PIL.Image")
MESHES = ["stl", "obj", "off", "glb", "ply"]
pytestmark = pytest.mark.filterwarnings("ignore::malca.io.DataLossWarning")


def bend(points):
    """z grows by x squared."""
    jacobians = np.tile(np.eye(3), (len(points), 1, 1))
    jacobians[:, 2, 0] = 2 * points[:, 0]
    return points + points[:, :1] ** 2 * [0, 0, 1], jacobians


def load(path):
    return trimesh.load(path, force="mesh", process=False)


@pytest.fixture
def ball():
    return trimesh.creation.icosphere(1)


@pytest.fixture(params=["transform", "warp"])
def move(request, quarter_turn):
    return (
        (lambda cloud: cloud.moved(bend)) if request.param == "warp" else lambda cloud: cloud.transformed(quarter_turn)
    )


@pytest.mark.parametrize("first", MESHES)
@pytest.mark.parametrize("second", MESHES)
def test_a_moved_mesh_is_a_mesh(tmp_path, ball, move, first, second):
    ball.export(tmp_path / f"a.{first}")
    cloud = read_points(tmp_path / f"a.{first}")
    assert len(cloud) == len(ball.vertices)
    assert_allclose(cloud.points[cloud.faces], ball.triangles, atol=1e-7)
    write_points(tmp_path / f"b.{second}", move(cloud))
    assert_allclose(
        load(tmp_path / f"b.{second}").triangles, move(PointCloud(ball.vertices)).points[ball.faces], atol=1e-5
    )


@pytest.mark.parametrize("first", ["obj", "glb", "ply"])
@pytest.mark.parametrize("second", ["obj", "glb", "ply"])
@pytest.mark.parametrize("look", ["colours", "texture"])
def test_colours_and_texture_coordinates_are_kept(tmp_path, ball, move, first, second, look):
    rng = np.random.default_rng(0)
    colours, uvs = rng.integers(0, 256, (42, 3), np.uint8), rng.random((42, 2))
    image = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
    ball.visual = (
        trimesh.visual.ColorVisuals(vertex_colors=colours)
        if look == "colours"
        else trimesh.visual.TextureVisuals(uvs, image=image)
    )
    ball.export(tmp_path / f"a.{first}")
    (tmp_path / "out").mkdir()
    write_points(tmp_path / f"out/b.{second}", move(read_points(tmp_path / f"a.{first}")))
    back = load(tmp_path / f"out/b.{second}")
    if look == "colours":
        assert_array_equal(back.visual.vertex_colors[back.faces, :3], colours[ball.faces])
    else:
        assert_allclose(back.visual.uv[back.faces], uvs[ball.faces], atol=1e-6)
    if look == "texture" and first == second == "glb":
        assert_array_equal(back.visual.material.baseColorTexture, image)
    if look == "texture" and first == second == "obj":
        assert "mtllib ../material.mtl\n" in (tmp_path / "out/b.obj").read_text()


@pytest.mark.parametrize("suffix", MESHES)
def test_a_mesh_in_map_coordinates_keeps_its_digits(tmp_path, ball, suffix):
    write_points(tmp_path / f"a.{suffix}", PointCloud(ball.vertices + 5e6, faces=ball.faces))
    assert_allclose(load(tmp_path / f"a.{suffix}").triangles - 5e6, ball.triangles, atol=1e-6)
    cloud = read_points(tmp_path / f"a.{suffix}")
    assert_allclose(cloud.points[cloud.faces] - 5e6, ball.triangles, atol=1e-6)


def test_an_obj_changes_only_in_its_vertices_and_normals(saved, quarter_turn):
    rest = "vt 0 1\ng lid\nusemtl red\ns off\nf 1/1/1 2/1/1 3/1/1 -1/1/-1\nl 1 3\n"
    path = saved("a.obj", "# part\nv 0 0 0 1\nv 0 0 0\nv 0 1 0\nv 0 1 1\nvn 1 0 0\n" + rest)
    cloud = read_points(path)
    assert cloud.faces.tolist() == [[0, 1, 2], [0, 2, 3]]
    write_points(path, cloud.transformed(quarter_turn))
    vertices = "v 10.0 20.0 30.0 1\nv 10.0 20.0 30.0\nv 9.0 20.0 30.0\nv 9.0 20.0 31.0\n"
    assert path.read_text() == "# part\n" + vertices + "vn 0.0 1.0 0.0\n" + rest


def test_an_off_keeps_its_polygons_and_colours(saved, tmp_path, quarter_turn):
    path = saved(
        "a.off",
        "COFF4 1 0\n# lid\n0 0 0 9 8 7 255\n1 0 0 9 8 7 255\n1 1 0 9 8 7 255\n0 1 0 1 2 3 4\n4 0 1 2 3 1.0 0.0 0.2\n",
    )
    write_points(path, read_points(path).transformed(quarter_turn))
    assert path.read_text().splitlines()[-2:] == ["9.0 20.0 30.0 1 2 3 4", "4 0 1 2 3 1.0 0.0 0.2"]
    write_points(tmp_path / "b.ply", read_points(path))
    assert load(tmp_path / "b.ply").metadata["_ply_raw"]["face"]["data"]["blue"].tolist() == [51, 51]


@pytest.mark.parametrize("start", range(8))
def test_a_concave_polygon_covers_only_its_own_area(saved, start):
    outline = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
    corners = " ".join(str((start + k) % 8 + 1) for k in range(8))
    cloud = read_points(saved("u.obj", "".join(f"v {x} {y} 0\n" for x, y in outline) + f"f {corners}\n"))
    assert trimesh.Trimesh(cloud.points, cloud.faces).area == pytest.approx(7)


def test_stl_face_normals_turn_and_its_attributes_stay(tmp_path, ball, quarter_turn):
    record = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
    records, path = np.frombuffer(bytearray(ball.export(file_type="stl")), record, offset=84), tmp_path / "a.stl"
    records["attribute"] = np.arange(80) + 2**15
    path.write_bytes(b"solid, but binary".ljust(80) + (80).to_bytes(4, "little") + records.tobytes())
    write_points(path, read_points(path).transformed(quarter_turn))
    back = np.fromfile(path, record, offset=84)
    assert_allclose(back["normal"], ball.face_normals @ quarter_turn[:3, :3].T, atol=1e-6)
    assert_array_equal(back["attribute"], records["attribute"])


def test_the_parts_of_a_glb_scene_are_placed_and_stay_apart(tmp_path, ball, quarter_turn, move):
    scene = trimesh.Scene()
    scene.add_geometry(ball, "ball")
    scene.add_geometry(trimesh.creation.box(), "box", transform=quarter_turn)
    scene.export(tmp_path / "a.glb")
    write_points(tmp_path / "b.glb", move(read_points(tmp_path / "a.glb")))
    back, expected = trimesh.load(tmp_path / "b.glb"), move(PointCloud(scene.to_mesh().vertices)).points
    assert len(back.geometry) == 2
    assert_allclose(np.sort(back.to_mesh().vertices, axis=0), np.sort(expected, axis=0), atol=1e-4)


@pytest.mark.parametrize("kind", ["stl", "stl_ascii", "off", "glb"])
def test_a_cut_mesh_is_refused(saved, ball, kind):
    data = ball.export(file_type=kind)
    for kept in (0.3, 0.6, 0.98):
        with pytest.raises(PointFileError):
            read_points(saved(f"a.{kind[:3]}", data[: int(kept * len(data))]))


@pytest.mark.parametrize(("name", "text"), [("a.obj", "v 0 0 1\nf 1 1 2\n"), ("a.off", "OFF\n1 1 0\n0 0 1\n3 0 0 1\n")])
def test_a_face_without_its_vertex_is_refused(saved, name, text):
    with pytest.raises(PointFileError, match="a face refers to"):
        read_points(saved(name, text))


def test_triangle_strips(saved):
    header = "ply\nformat ascii 1.0\nelement vertex 4\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    header += "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
    cloud = read_points(saved("a.ply", header + "0 0 0\n1 0 0\n0 1 0\n1 1 0\n5 0 1 2 3 -1\n"))
    assert trimesh.Trimesh(cloud.points, cloud.faces).face_normals.tolist() == [[0, 0, 1]] * 2


def test_a_trimesh_object_comes_back_as_one(ball):
    ball.visual.face_colors = np.arange(320).reshape(80, 4) % 256
    ball.vertex_normals, before = ball.vertices.copy(), ball.vertices.copy()
    moved = move_like(ball, bend, ReferenceFrame())
    assert_array_equal(moved.vertices, bend(before)[0])
    assert_array_equal(moved.visual.face_colors, ball.visual.face_colors)
    expected = np.einsum("nji,nj->ni", np.linalg.inv(bend(before)[1]), before)
    assert_allclose(moved.vertex_normals, expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-12)
    assert_array_equal(ball.vertices, before)


@pytest.mark.parametrize("suffix", ["ply", "glb", "obj"])
@pytest.mark.parametrize("library", ["trimesh", "open3d"])
def test_another_librarys_mesh_is_written_as_open3d_reads_it(tmp_path, ball, suffix, library):
    o3d = pytest.importorskip("open3d")
    ball.visual.vertex_colors = [255, 0, 51, 255]
    mesh = o3d.geometry.TriangleMesh(
        o3d.utility.Vector3dVector(np.array(ball.vertices)), o3d.utility.Vector3iVector(np.array(ball.faces))
    )
    write_points(tmp_path / f"a.{suffix}", ball if library == "trimesh" else mesh.paint_uniform_color([1, 0, 0.2]))
    back = o3d.io.read_triangle_mesh(str(tmp_path / f"a.{suffix}"))
    assert_allclose(np.asarray(back.vertices)[np.asarray(back.triangles)], ball.triangles, atol=1e-6)
    assert_allclose(np.asarray(back.vertex_colors)[0], [1, 0, 0.2], atol=1e-6)


def test_a_cloud_without_faces_is_points_in_glb(tmp_path, survey):
    write_points(tmp_path / "a.glb", survey)
    assert_allclose(trimesh.load(tmp_path / "a.glb").to_geometry().vertices, survey.points, rtol=0, atol=1e-5)
    assert_array_equal(read_points(tmp_path / "a.glb").fields["red"], survey.fields["red"])
