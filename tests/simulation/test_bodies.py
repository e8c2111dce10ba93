from itertools import pairwise

import numpy as np
import pytest
import trimesh
from helpers import move
from scipy.spatial import KDTree

from malca.simulation import MeshSequence, simulate_specimens, view_sequence
from malca.simulation.bodies import KINDS, make_body
from malca.simulation.isosurface import extract_surface
from malca.simulation.posed import true_places
from malca.simulation.skeletons import PARTS


def test_the_surface_of_a_ball_is_closed_and_round():
    vertices, faces = extract_surface(np.linalg.norm(np.indices((30, 30, 30)) - 14.3, axis=0) - 10)
    np.testing.assert_allclose(np.linalg.norm(vertices - 14.3, axis=1), 10, atol=0.05)
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(4000 * np.pi / 3, rel=0.02)
    assert mesh.area == pytest.approx(400 * np.pi, rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_bodies_bend_and_hardly_stretch(kind):
    (vertices, faces), _ = make_body(np.random.default_rng(0), 2, kind)
    lengths = np.linalg.norm(vertices[:, faces[:, 0]] - vertices[:, faces[:, 1]], axis=-1)
    assert np.median(np.abs(lengths[1] / lengths[0] - 1)) < 0.15
    assert trimesh.registration.procrustes(*vertices, reflection=False, scale=False)[2] > 0.01**2


def test_the_flow_is_the_meshs_own_motion():
    ball, stretch = trimesh.creation.icosphere(3, 2.3 / 12**0.5), np.array([1.2, 1, 0.8])
    frames = np.array([ball.vertices, ball.vertices * stretch, ball.vertices])
    scans = view_sequence(np.random.default_rng(1), MeshSequence(frames, ball.faces), spread=0.01)
    places = true_places(scans, 0, 1)
    np.testing.assert_allclose(move(scans[1].pose, places), move(scans[0].pose, scans[0].points) * stretch, atol=3e-3)
    assert np.median(KDTree(scans[1].points).query(places)[0]) < 0.01


def test_postures_deform_far_more_than_independent_joints():
    def sizes(postures):
        frames = make_body(np.random.default_rng(0), 16, "quadruped", postures)[0].vertices[:, ::40]
        fits = (trimesh.registration.procrustes(*pair, reflection=False, scale=False) for pair in pairwise(frames))
        return np.sqrt([fit[2] for fit in fits]) * 2.3 / np.median(np.linalg.norm(np.ptp(frames, axis=1), axis=1))

    assert sizes(1.0).max() > 0.3
    assert sizes(1.0).mean() > 1.5 * sizes(0.0).mean()


def test_labels_tell_the_part_and_the_side():
    (vertices, _), labels = make_body(np.random.default_rng(2), 1, "biped")

    def center(part, left):
        return vertices[0, labels == 2 * PARTS.index(part) + left].mean(0)

    assert center("head", 1)[2] > center("hips", 1)[2] > center("knee", 1)[2]
    assert center("hip", 1)[1] > center("hip", 0)[1] + 0.1


def test_specimens_differ_in_build():
    def areas(variety):
        vertices, faces = simulate_specimens(0, count=5, postures=0, variety=variety)
        return np.log([trimesh.Trimesh(each, faces, process=False).area for each in vertices])

    assert areas(0).std() < 0.03 < 0.06 < areas(0.1).std()


def test_a_whole_surface_is_sampled_from_its_mesh_in_any_frame():
    ball = trimesh.creation.icosphere(3, 2.3 / 12**0.5)
    frames, turn = np.array([ball.vertices, 1.1 * ball.vertices, ball.vertices]), np.eye(4)[[1, 2, 0, 3]]
    scans = view_sequence(np.random.default_rng(0), MeshSequence(frames, ball.faces), whole=1)
    np.testing.assert_allclose(true_places(scans, 0, 1), 1.1 * scans[0].points, atol=0.01)
    turn[:3, 3] = 5
    scan = scans[0].reframed(turn)
    assert trimesh.Trimesh(*scan.mesh).nearest.on_surface(scan.points[::200])[1].max() < 1e-9
