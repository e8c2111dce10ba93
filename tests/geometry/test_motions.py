import numpy as np
import pytest
import torch
from helpers import move, pose
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import eigh
from scipy.spatial.transform import Rotation

from malca.geometry.motions import leverages, plane_jacobian, principal_motions, solve_steps, step_poses
from malca.geometry.surface import stiffness
from malca.matching.correspondences import Correspondences

seeds = st.integers(0, 1000)


def surface(seed, count=80):
    places, normals = np.random.default_rng(seed).normal(size=(2, count, 3)).astype("f4")
    return 10 * places, normals / np.linalg.norm(normals, axis=1, keepdims=True)


@given(seeds)
def test_the_jacobian_is_the_derivative_of_a_step(seed):
    places, normals = surface(seed)
    moved = [move(each, places) for each in step_poses(1e-7 * np.eye(7), np.tile(np.eye(4), (7, 1, 1)))]
    expected = ((np.array(moved) - places) * normals).sum(-1).T / 1e-7
    np.testing.assert_allclose(plane_jacobian(torch.tensor(places), torch.tensor(normals), True), expected, atol=1e-4)


@given(seeds)
def test_a_large_step_is_cayleys_rotation_and_then_the_shift(seed):
    turn, shift, *start = np.random.default_rng(seed).normal(size=(4, 3))
    expected = pose(Rotation.from_quat([*turn / 2, 1]).as_rotvec(), shift) @ pose(*start)
    np.testing.assert_allclose(step_poses(np.r_[turn, shift][None], pose(*start)[None])[0], expected, atol=1e-9)


def test_a_system_without_a_solution_takes_no_step_and_spares_the_others():
    hessians = np.array([np.zeros((6, 6)), 2 * np.eye(6), np.full((6, 6), np.nan)])
    assert solve_steps(hessians, np.ones((3, 6))).tolist() == [[0] * 6, [0.5] * 6, [0] * 6]


@given(seeds)
def test_one_step_of_the_matches_finds_a_small_similarity(seed):
    places, step = surface(seed)[0], np.random.default_rng(seed).normal(0, 1e-3, 7)
    ends = places, move(pose(step[:3], step[3:6]), places * np.exp(step[6]))
    system = Correspondences(*map(torch.tensor, ends), torch.rand(len(places))).systems(np.eye(4)[None])[0]
    np.testing.assert_allclose(solve_steps(system[:7, :7], system[:7, 7]), step, atol=3e-5)


@given(seeds)
def test_leverages_are_the_diagonal_of_the_hat_matrix(seed):
    jacobian = plane_jacobian(*map(torch.tensor, surface(seed)))
    np.testing.assert_allclose(leverages(jacobian), (jacobian @ jacobian.pinverse()).diagonal(), atol=1e-3)


@given(seeds)
def test_principal_motions_solve_the_generalised_eigenproblem(seed):
    places, normals = surface(seed)
    rows = np.c_[np.cross(places, normals), normals]
    velocities = np.concatenate([np.c_[np.cross(places[::8], axis), np.tile(axis, (10, 1))] for axis in np.eye(3)])
    expected = eigh(rows.T @ rows / 80, velocities.T @ velocities / 10, eigvals_only=True)
    slopes, motions, forces = principal_motions(torch.tensor(places), torch.tensor(rows).double())
    np.testing.assert_allclose(slopes, expected, rtol=1e-4)
    np.testing.assert_allclose(motions.T @ forces, np.eye(6), atol=1e-9)


@given(seeds)
def test_stiffness_equals_its_definition_on_each_part(seed):
    places, normals = surface(seed)
    others, parts = normals + 0.2 * surface(seed + 1)[1], np.array([np.arange(80) % 3 > 0, np.zeros(80, bool)])
    arms = places[parts[0]] - places[parts[0]].mean(0)
    arms /= np.sqrt(np.square(arms).sum(1).mean())
    own, other = (np.c_[np.cross(arms, each[parts[0]]), each[parts[0]]] for each in (normals, others))
    found = stiffness(places, normals, others, parts)
    assert found[0] == pytest.approx(np.linalg.eigvalsh((own.T @ other + other.T @ own) / 2 / len(own)), abs=1e-5)
    assert not found[1].any()
