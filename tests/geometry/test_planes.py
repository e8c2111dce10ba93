import numpy as np
import pytest
import torch
from helpers import misplacement, pose
from scipy.spatial.transform import Rotation

from malca.geometry.normals import facing
from malca.geometry.planes import MainPlanes
from malca.geometry.surface import Surface
from malca.geometry.transforms import rotate, transform
from malca.matching.correspondences import Correspondences
from malca.ops.neighbors import NeighborIndex
from malca.rigid.refinement import refine_poses


def face(axis, place, count):
    """A side of a room that is 40 voxels wide, with normals of either sign."""
    points = torch.rand(count, 3) * 40 - 20
    points[:, axis] = place
    return points, torch.eye(3)[axis] * torch.randn(count, 1).sign()


def scan(*faces):
    return tuple(map(torch.cat, zip(*(face(*each) for each in faces), strict=True)))


def planes_of(points, normals, eye=(0.0, 0, 0)):
    return MainPlanes.of(points, normals, facing(points, normals, torch.tensor(eye)))


def turns(*degrees):
    return torch.tensor(np.array([pose((0, 0, np.radians(each))) for each in degrees]), dtype=torch.float32)


@pytest.mark.parametrize("seed", range(4))
def test_the_directions_of_a_corner_are_found_in_any_frame(seed):
    frame = torch.tensor(Rotation.random(rng=seed).as_matrix(), dtype=torch.float32)
    points, normals = scan((2, -20, 1000), (0, 20, 600), (1, 20, 400))
    noisy = torch.nn.functional.normalize(normals + 0.02 * torch.randn_like(normals))
    found = planes_of(points @ frame.T, noisy @ frame.T)
    assert abs(found.directions[:3] @ frame.numpy())[range(3), [2, 0, 1]].min() > np.cos(np.radians(0.5))
    assert found.shares.tolist() == pytest.approx([0.5, 0.3, 0.2, 0, 0, 0, 0, 0], abs=0.03)
    exact = planes_of(points @ frame.T, normals @ frame.T)
    assert exact.behind_walls((points[None] @ frame.T).numpy()) == 0


def test_a_pipe_has_no_planes():
    normals = torch.nn.functional.normalize(torch.randn(800, 3) * torch.tensor([1, 1, 0]))
    assert planes_of(10 * normals, normals).shares.sum() < 0.12


def test_walls_that_do_not_overlap_still_tell_the_heading():
    own, other = planes_of(*scan((2, -20, 500), (0, 20, 500))), planes_of(*scan((2, -20, 500), (1, 20, 500)))
    parallel, square = own.alignment(turns(0, 30, 90), other)
    assert parallel.tolist() == pytest.approx([0.5, 0.5, 1], abs=0.01)
    assert square.tolist() == pytest.approx([1.5, 1, 1], abs=0.01)


def test_only_a_surface_that_faces_inward_is_a_wall():
    corner = scan((2, -20, 1000), (0, 20, 1000))
    beyond, inside, open_side = np.float32([[30, 0, 0], [10, 0, 0], [-60, 0, 0]])[:, None, None]
    from_within, from_without = planes_of(*corner), planes_of(*corner, eye=(60.0, 0, 0))
    assert from_within.behind_walls(beyond) == pytest.approx(0.5**0.5, abs=0.02)
    assert from_within.behind_walls(inside) == from_within.behind_walls(open_side) == 0
    assert from_without.behind_walls(beyond) < 0.1


@pytest.mark.parametrize("wall", [0, 1], ids=["parallel", "square"])
def test_the_polish_squares_a_turn_that_the_overlap_leaves_free(wall):
    source, target = scan((2, -20, 2000), (wall, -60, 1000)), scan((2, -20, 2000), (0, 60, 1000))
    pivot = torch.tensor([[[0.0, 0, -20]]])
    fixed = *source, Surface(NeighborIndex(target[0]), target[1]), Correspondences(pivot, pivot, torch.ones(1, 1))

    def error(planes):
        return misplacement(refine_poses(turns(10), *fixed, 0.02, [2.0] * 4, planes)[0], torch.eye(4), source[0])

    assert error(None) > 3
    assert error((planes_of(*source), planes_of(*target))) < 0.1


def test_an_overlap_that_holds_the_turn_overrules_crooked_walls():
    shared, far = scan((2, -20, 1000), (0, 20, 1000), (1, 20, 1000)), scan((0, -60, 1000))
    crooked = transform(turns(6)[0], far[0]), rotate(turns(6)[0], far[1])
    source = tuple(map(torch.cat, zip(shared, crooked, strict=True)))
    nothing = Correspondences(torch.zeros(1, 1, 3), torch.zeros(1, 1, 3), torch.zeros(1, 1))
    surface, planes = Surface(NeighborIndex(shared[0]), shared[1]), (planes_of(*source), planes_of(*shared))
    refined = refine_poses(turns(2), *source, surface, nothing, 0, [2.0] * 4, planes)[0]
    assert misplacement(refined, torch.eye(4), shared[0]) < 0.05


@pytest.mark.parametrize("count", [1, 5, 300])
def test_a_cloud_without_planes_says_nothing(count):
    none = planes_of(torch.randn(count, 3), torch.zeros(count, 3))
    poses, places = turns(0, 30), np.ones((2, 4, 3), np.float32)
    figures = none.alignment(poses, none), none.squaring(poses.double().numpy(), none), none.behind_walls(places)
    assert not any(each.any() for each in figures)
