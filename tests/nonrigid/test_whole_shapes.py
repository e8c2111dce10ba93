import numpy as np
import pytest
import torch
import trimesh
from helpers import mean_gap, move, pose, sheet

from malca import PointCloud, fit_warp
from malca.geometry.mesh import Mesh
from malca.nonrigid.geodesic import GeodesicMatcher
from malca.nonrigid.patches import mesh_patches
from malca.simulation import simulate_specimens


def meshes(specimens):
    return [PointCloud(vertices, faces=specimens.faces) for vertices in specimens.vertices]


@pytest.fixture(scope="module")
def people():
    """Two builds in two postures."""
    return simulate_specimens(1, postures=1.0)


@pytest.fixture(scope="module")
def people_result(nonrigid, people):
    return nonrigid.register(*meshes(people))


def test_every_limb_finds_its_partner_and_ends_on_the_real_surface(people, people_result):
    source, target = people.vertices
    moved = people_result.warp(source)
    assert people_result.success
    assert np.quantile(np.linalg.norm(moved - target, axis=1), 0.99) < 0.16  # a lost limb is off by 0.4
    assert np.median(trimesh.Trimesh(target, people.faces).nearest.on_surface(moved[::60])[1]) < 0.001
    assert people_result.reliability(source).mean() > 0.8


def test_whole_clouds_need_no_faces(nonrigid, people):
    source, target = people.vertices
    assert mean_gap(nonrigid.register(source, target).warp(source), target) < 0.06


def test_a_person_is_not_an_animal(nonrigid, people):
    result = nonrigid.register(meshes(people)[0], meshes(simulate_specimens(0, "quadruped", 1))[0])
    assert not result.success
    assert "bare" in result.reason or "stretches" in result.reason


def test_a_symmetric_shape_is_refused_until_landmarks_say_which_way_round(nonrigid):
    box = trimesh.creation.box((1, 0.6, 0.3))
    turn = pose((0.5, 1, 2), (3, 0, 0))
    other = box.copy().apply_transform(turn)
    result = nonrigid.register(box, other)
    assert not result.success
    assert "second warp" in result.reason
    truth = move(turn, box.vertices * (-1, -1, 1))
    result = nonrigid.register(box, other, landmarks=(box.vertices[:3], truth[:3]))
    assert result.success
    assert mean_gap(result.warp(box.vertices), truth) < 0.02


@pytest.mark.parametrize("form", ["outward", "inward", "mixed", "cloud"])
def test_the_outside_is_found_whatever_the_winding(nonrigid, form):
    ball = trimesh.creation.icosphere(4)
    flipped = {"outward": 0, "mixed": np.arange(len(ball.faces)) % 2}.get(form, 1) * np.ones(len(ball.faces))
    faces = None if form == "cloud" else np.where(flipped[:, None], ball.faces[:, ::-1], ball.faces)
    outside = nonrigid.prepare(PointCloud(ball.vertices + 1000, faces=faces)).outside
    assert ((outside.points - 1000) * outside.normals).sum(1).min() > 0.5


def test_views_and_sheets_have_no_outside(nonrigid, body):
    assert nonrigid.prepare(body[0]).outside is None
    assert nonrigid.prepare(sheet(4000)).outside is None


def hairpin(opening):
    """A strip folded back on itself, whose two halves touch when it is closed."""
    along, across = np.meshgrid(np.linspace(-1, 1, 161), np.linspace(0, 0.4, 33), indexing="ij")
    angles = np.sign(along) * (0.004 + opening)
    grid = np.stack([np.abs(along) * np.cos(angles), across, np.abs(along) * np.sin(angles)], -1)
    corners = np.arange(161 * 33).reshape(161, 33)[:-1, :-1].reshape(-1, 1, 1)
    return PointCloud(grid.reshape(-1, 3), faces=(corners + np.array([[0, 1, 33], [1, 34, 33]])).reshape(-1, 3))


def test_distances_follow_the_edges_even_of_a_triangle_soup():
    mesh = hairpin(0)
    soup = torch.tensor(20 * mesh.points[mesh.faces].reshape(-1, 3))
    patches = mesh_patches(Mesh(soup, torch.arange(len(soup)).view(-1, 3)), 1.0)[0].coarsened(2.0)[0]
    assert patches.geodesics().max() == pytest.approx(20 * np.hypot(2, 0.4), rel=0.1)


def test_parts_of_a_mesh_that_touch_move_apart():
    closed, opened = hairpin(0), hairpin(0.4)
    rows = np.repeat(np.arange(0, len(closed.points), 7)[:, None], 2, 1)
    field = fit_warp(closed, opened, rows, filter=False)
    assert mean_gap(field(closed.points), opened.points) < 0.02


def test_a_whole_shape_starts_from_an_earlier_warp(nonrigid, people, people_result, monkeypatch):
    monkeypatch.setattr(GeodesicMatcher, "plans", None)
    source, target = meshes(people)
    later = PointCloud(target.points + 0.02, faces=target.faces)
    result = nonrigid.register(source, later, initial=people_result.warp_field)
    assert result.success
    assert mean_gap(result.warp(source.points), later.points) < 0.06
