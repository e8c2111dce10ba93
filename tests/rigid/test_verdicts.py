"""Pairs that have no single right pose must say so."""

import numpy as np
import pytest
import trimesh
from helpers import misplacement, move, pose

from malca.simulation import simulate_pair
from malca.simulation.shapes import blob, box, join, place

TURN = pose((0.3, -0.5, 1.0), (1, 2, 3))


def sample(triangles, seed, noise=0.003, count=20_000):
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))
    return trimesh.sample.sample_surface(mesh, count, seed=seed)[0] + np.random.default_rng(seed).normal(
        0, noise, (count, 3)
    )


def plane(seed, noise):
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.uniform(0, 3, (20_000, 2)), rng.normal(1, noise, 20_000)])


def corridor(seed, noise):
    points = sample(box((12, 2, 2.5)), seed, noise)
    return points[np.abs(points[:, 0]) < 5]


def sphere(seed, noise):
    return sample(trimesh.creation.icosphere(5).triangles, seed, noise)


@pytest.mark.parametrize("noise", [0, 0.005])
@pytest.mark.parametrize("shape", [plane, corridor, sphere])
def test_shapes_that_slide(registrar, shape, noise):
    result = registrar.register(shape(0, noise), move(TURN, shape(1, noise)))
    assert not result.success
    assert "slides" in result.reason


@pytest.mark.parametrize("seed", [0, 4, 8, 12])
def test_a_bare_box_room_fits_in_more_than_one_way(registrar, seed):
    bare = box((5, 3.5, 2.5), (0, 0, -1.25))
    result = registrar.register(sample(bare, seed), move(pose((0, 0, np.pi)), sample(bare, seed + 1)))
    assert not result.success
    assert "second pose" in result.reason
    assert result.rival_confidence > 0.3


def test_furniture_settles_a_box_room_turned_half_round(registrar):
    furnished = join(
        [box((5, 3.5, 2.5)), box((1.2, 0.6, 1.8), (1.5, 1.4, 0)), box((0.8, 1.6, 0.7), (-1.2, -0.3, 0))]
    ) - (0, 0, 1.25)
    truth, source = pose((0, 0, np.pi)), sample(furnished, 0)
    assert misplacement(registrar.register(source, move(truth, sample(furnished, 1))).transform, truth, source) < 0.01


@pytest.mark.parametrize("seeds", [(1, 2), (3, 4), (5, 6)])
def test_unrelated_rooms(registrar, seeds):
    result = registrar.register(*(simulate_pair(seed)[0] for seed in seeds))
    assert not result.success
    assert result.confidence < 0.5


@pytest.mark.parametrize("factor", [25.4, 100, 1000])
def test_different_units(registrar, room, factor):
    result = registrar.register(room[0], room[1] * factor)
    assert not result.success
    assert "different units" in result.reason


@pytest.mark.parametrize("start", [None, TURN])
def test_a_nearly_aligned_symmetric_shape_stays_where_it_is(registrar, start):
    rng = np.random.default_rng(0)
    aircraft = join([place(blob(rng, size, rings=20), (0, 0, -size[2] / 2)) for size in ((6, 1, 1), (1.4, 5, 0.4))])
    scan, frame = sample(aircraft, 1), np.eye(4) if start is None else start
    scan, truth = scan[scan[:, 2] > 0], frame @ pose((0, 0, np.radians(2)))
    result = registrar.register(scan, move(truth, sample(aircraft, 0)), initial=start)
    assert misplacement(result.transform, truth, scan) < 0.01


def test_a_wrong_initial_pose_loses(registrar, room):
    result = registrar.register(*room[:2], initial=TURN)
    assert misplacement(result.transform, room[2], room[0]) < 0.045
