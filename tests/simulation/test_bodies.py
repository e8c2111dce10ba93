import numpy as np
import pytest
import trimesh
from helpers import move
from scipy.spatial import KDTree

from malca.simulation import MeshSequence, view_sequence
from malca.simulation.bodies import KINDS, make_body
from malca.simulation.isosurface import extract_surface
from malca.simulation.posed import true_places


def test_the_surface_of_a_ball_is_closed_and_round():
    vertices, faces = extract_surface(np.linalg.norm(np.indices((30, 30, 30)) - 14.3, axis=0) - 10)
    np.testing.assert_allclose(np.linalg.norm(vertices - 14.3, axis=1), 10, atol=0.05)
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    assert mesh.is_watertight
    assert mesh.area == pytest.approx(400 * np.pi, rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_bodies_bend_and_hardly_stretch(kind):
    vertices, faces = make_body(np.random.default_rng(0), 2, kind)
    lengths = np.linalg.norm(vertices[:, faces[:, 0]] - vertices[:, faces[:, 1]], axis=-1)
    assert np.median(np.abs(lengths[1] / lengths[0] - 1)) < 0.1
    assert trimesh.registration.procrustes(*vertices, reflection=False, scale=False)[2] > 0.01**2


def test_the_flow_is_the_meshs_own_motion():
    ball, stretch = trimesh.creation.icosphere(3, 2.3 / 12**0.5), np.array([1.2, 1, 0.8])
    frames = np.array([ball.vertices, ball.vertices * stretch, ball.vertices])
    scans = view_sequence(np.random.default_rng(1), MeshSequence(frames, ball.faces), spread=0.01)
    places = true_places(scans, 0, 1)
    np.testing.assert_allclose(move(scans[1].pose, places), move(scans[0].pose, scans[0].points) * stretch, atol=3e-3)
    assert np.median(KDTree(scans[1].points).query(places)[0]) < 0.01
