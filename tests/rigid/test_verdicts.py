"""Pairs that have no single right pose must say so."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from helpers import misplacement, move, pose

from malca.geometry.transforms import transform
from malca.matching.correspondences import Correspondences
from malca.rigid.finish import Finish
from malca.rigid.search import Candidates
from malca.rigid.verdict.leader import Leader
from malca.rigid.verdict.symmetries import symmetric_motions
from malca.simulation import simulate_pair
from malca.simulation.scenes import simulate_scene
from malca.simulation.sensors import Scanner
from malca.simulation.shapes import blob, box, cylinder, join, lathe, place, surface, waves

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


def numbers(reason):
    return [float(word) for word in re.findall(r"-?\d+\.?\d*", reason)]


def lidar_pair(triangles, eye, step, far, rings=64, field=0.5):
    """Two level sweeps, each about its own sensor, and the truth."""
    scanner, eyes = Scanner(np.random.default_rng(0), triangles), np.array([np.add(eye, step), eye])
    source, target = (scanner.sweep(at, -field, field, rings, 40_000 // rings, far, 0.005) - at for at in eyes)
    return source, target, pose(shift=step)


@pytest.mark.parametrize(("kind", "seed"), [("room", 1), ("hall", 1), ("object", 0), ("object", 2), ("outdoors", 1)])
def test_a_mirrored_export_is_named(registrar, kind, seed):
    source, target, _ = simulate_pair(seed, kind, overlap=0.8)
    result = registrar.register(source * (1, -1, 1), target)
    assert not result.success
    assert "mirrored" in result.reason


@pytest.mark.parametrize(("kind", "factor"), [("hall", 1.04), ("object", 0.9), ("room", 1.15)])
def test_a_scale_error_is_named_with_its_factor(registrar, kind, factor):
    source, target, _ = simulate_pair(1, kind, overlap=0.8)
    result = registrar.register(source * factor, target)
    assert not result.success
    assert result.scale == 1
    assert "scale" in result.reason
    assert numbers(result.reason)[0] == pytest.approx(1 / factor, rel=0.015)


@pytest.mark.parametrize(
    ("kind", "seed", "factors", "cause"),
    [
        ("room", 4, (1, -1, 1), "mirrored"),
        ("room", 26, (1, -1, 1), "mirrored"),
        ("outdoors", 6, 1.1, "scale"),
        ("hall", 43, 0.9, "scale"),
    ],
)
def test_a_part_that_fits_cleanly_does_not_hide_a_distortion(registrar, kind, seed, factors, cause):
    source, target, _ = simulate_pair(seed, kind, overlap=0.6)
    result = registrar.register(source * factors, target)
    assert not result.success
    assert cause in result.reason


def test_a_repeating_scene_is_named_with_its_step_and_an_initial_pose_settles_it(registrar):
    bays = [
        join([box((0.5, 0.5, 3), (x, 2, 0)), box((1.2, 0.4, 1), (x + 0.9, -2.5, 0))]) for x in np.arange(-30, 30, 3.0)
    ]
    source, target, truth = lidar_pair(
        join([box((99, 99, 0.1), (0, 0, -0.1)), *bays]), (1, 0, 1.5), (3.4, 0.2, 0), 12, 160, 1
    )
    result = registrar.register(source, target)
    assert not result.success
    assert "repeats" in result.reason
    assert numbers(result.reason) == pytest.approx([3, 1, 0, 0], abs=0.03)
    assert sum(candidate.confidence for candidate in result.candidates) <= 1 + 1e-6
    np.testing.assert_array_equal(result.candidates[0].transform, result.transform)
    for method in (registrar.register, registrar.refine):
        settled = method(source, target, initial=truth @ pose(shift=(0.2, 0.1, 0)))
        assert settled.success
        assert misplacement(settled.transform, truth, source) < 0.01


@pytest.mark.parametrize("pitch", [3.0, 4.4])
def test_racks_are_not_approved_where_both_sensors_would_stand_in_one_place(registrar, pitch):
    """Under the true pose the sensors see opposite sides of every post."""
    posts = [box((0.15, 0.9, 3), (x, y, 0)) for x in np.arange(-12, 12) * pitch for y in (-1.4, 2)]
    boards = [box((99, 0.9, 0.05), (0, y, z)) for y in (-1.4, 2) for z in (0.4, 1.3, 2.2)]
    scene = join([box((99, 99, 0.1), (0, 0, -0.1)), box((99, 0.1, 3), (0, 3, 0)), *posts, *boards])
    source, target, truth = lidar_pair(scene, (0.8, 0, 1.6), (0.95 * pitch, 0.1, 0), 9, 160, 1.2)
    result = registrar.register(source, target)
    assert not result.success
    assert min(misplacement(each.transform, truth, source) for each in result.candidates) < 0.05


def test_a_long_step_between_racks_is_a_rival_though_it_halves_the_overlap(registrar):
    source, target = simulate_scene(np.random.default_rng([4, 98]), "row", 2)
    assert not registrar.register(source.points, target.points).success


@pytest.mark.parametrize("seed", [3, 132])
def test_a_step_is_not_beaten_by_the_thin_things_that_it_misses(registrar, seed):
    assert not registrar.register(*simulate_pair(seed, "row", 0.8)[:2]).success


def test_a_half_turn_does_not_win_by_hiding_the_far_sides_when_no_sensor_is_found(registrar):
    assert not registrar.register(*simulate_pair(509, "row", 0.8)[:2]).success


def test_one_stair_is_proposed_though_the_best_treads_and_rises_lie_opposite_ways():
    step, facing = torch.tensor([3.0, 0, 2]), torch.eye(3)

    def flight(risers, treads):
        points = torch.cat([risers[:, None] * step, treads[:, None] * step]).repeat_interleave(30, 0)
        return points, torch.cat([facing[0].expand(30 * len(risers), 3), facing[2].expand(30 * len(treads), 3)])

    source, target = flight(torch.arange(10), torch.arange(10)), flight(torch.arange(12), torch.arange(-2, 10))
    motions = symmetric_motions(source, target, 1)
    shifts = motions[(motions[:, :3, :3] - facing).abs().amax((1, 2)) < 1e-3, :3, 3]
    assert (shifts - step).norm(dim=1).min() < 0.3


def test_stairs_that_the_voxels_resolve_tie_with_their_next_step(registrar):
    assert not registrar.register(*simulate_pair(418, "row", 0.8)[:2]).success


def test_stairs_finer_than_the_voxels_still_repeat(registrar, monkeypatch):
    monkeypatch.setattr("malca.rigid.verdict.leader.symmetric_motions", lambda *_: torch.eye(4)[None])
    steps = [box((0.3, 2, 0.6), (0.3 * k, 0, 0.16 * k - 0.6)) for k in range(-40, 40)]
    scene = join([*steps, box((40, 0.1, 40), (0, 1.05, -20))])
    source, target, _ = lidar_pair(scene, (0, 0, 1.5), (0.9, 0.1, 0.48), 5, 200, 1.4)
    result = registrar.register(source, target)
    assert not result.success
    assert numbers(result.reason)[0] == pytest.approx(np.hypot(0.3, 0.16), abs=0.01)


def tunnel(roughness):
    along, around = np.meshgrid(np.linspace(-50, 50, 200), np.linspace(0, 2 * np.pi, 60), indexing="ij")
    smooth = np.stack([along, 3 * np.cos(around), 3 * np.sin(around)], -1)
    wall = smooth * (1 + roughness / 3 * waves(np.random.default_rng(1), smooth, 3, 30)[..., None] * (0, 1, 1))
    return join([surface(wall), box((100, 6, 0.1), (0, 0, -1.8))])


def test_a_rough_tunnel_is_solved(registrar):
    source, target, truth = lidar_pair(tunnel(0.08), (0, 0, 0), (3, 0, 0), 40)
    result = registrar.register(source, target)
    assert result.success
    assert misplacement(result.transform, truth, source) < 0.01


@pytest.mark.parametrize("step", [0, 3])
def test_a_smooth_tunnel_slides_along_its_axis(registrar, step):
    result = registrar.register(*lidar_pair(tunnel(0), (0, 0, 0), (step, 0, 0), 40)[:2])
    assert not result.success
    assert "slides" in result.reason
    assert numbers(result.reason) == pytest.approx([1, 0, 0], abs=0.03)


@pytest.mark.parametrize("slide", [0.06, 0.12])
def test_the_few_faces_that_hold_a_tunnel_are_no_outliers(registrar, slide):
    cabinets = [box((1, 0.6, 1.4), (x, 2 * (-1) ** k, -1.7)) for k, x in enumerate(np.linspace(-12, 14, 8))]
    source, target, truth = lidar_pair(join([tunnel(0), *cabinets]), (0, 0, 0), (1.5, 0, 0), 40)
    pair = registrar.pair(source, target)
    matched = pair.match(1.6, "origin")
    start = matched.to_working(torch.tensor(pose(shift=(slide, 0, 0)) @ truth))
    fit = Finish(pair.dense(matched), registrar.config.finish)(start)
    assert misplacement(matched.to_caller(fit.pose).numpy(), truth, source) < 0.002


def tunnel_with_cabinets(seed, few=False):
    rng = np.random.default_rng(seed)
    places = rng.uniform(7, 25, 4) * (1, -1, 1, -1) if few else rng.uniform(-25, 25, 10)
    cabinets = [box((1, 0.6, 1.4), (x, rng.choice([-2, 2]), -1.7)) for x in places]
    return lidar_pair(join([tunnel(0), *cabinets]), (0, 0, 0), (1.5, 0, 0), 40)


@pytest.mark.parametrize("seed", [0, 3, 8])
def test_cabinets_settle_a_tunnels_ties(registrar, seed):
    source, target, truth = tunnel_with_cabinets(seed)
    result = registrar.register(source, target)
    assert result.success
    assert misplacement(result.transform, truth, source) < 0.01


@pytest.mark.parametrize("seed", [18, 35, 85, 185])
def test_a_tunnels_bare_walls_do_not_overturn_its_few_cabinets(registrar, seed):
    source, target, truth = tunnel_with_cabinets(seed, few=True)
    result = registrar.register(source, target)
    assert misplacement(result.transform, truth, source) < 0.01
    assert "mirrored" not in result.reason


@pytest.mark.parametrize("slide", [0, 3.3])
def test_a_slid_pose_conflicts_on_the_faces_that_should_hold_it(registrar, slide):
    source, target, truth = tunnel_with_cabinets(3)
    pair = registrar.pair(source, target)
    matched = pair.match(1.6, "origin")
    finish = Finish(pair.dense(matched), registrar.config.finish)
    fit = finish.settle(matched.to_working(torch.tensor(pose(shift=(slide, 0, 0)) @ truth)))
    leader = replace(Leader.of(finish, fit, registrar.config.verdict, None), by_slide=True)
    assert leader.agreement.tally().conflict_rate < 0.3
    assert leader.conflicts() == bool(slide)


def concluded(registrar, source, target, candidate, log_odds):
    pair = registrar.pair(source, target)
    matched = pair.match(1.6, "origin")
    candidates = Candidates(matched, matched.to_working(torch.tensor(candidate))[None], torch.tensor([log_odds]))
    with torch.inference_mode():
        return registrar.pipeline().conclude(pair, candidates, None)


@pytest.mark.parametrize("seed", [1, 6])
def test_a_pose_that_is_stuck_within_a_voxel_of_the_truth_loses_to_it(registrar, seed):
    source, target, truth = tunnel_with_cabinets(seed, few=True)
    result = concluded(registrar, source, target, pose(shift=(-0.8, 0, 0)) @ truth, 6.0)
    assert misplacement(result.transform, truth, source) < 0.01


@pytest.mark.parametrize(("log_odds", "success"), [(3.0, False), (7.5, True)])
def test_a_small_scan_that_lies_only_in_part_on_a_large_one_needs_more_belief(registrar, log_odds, success):
    source, target, truth = simulate_pair(0, "room", 0.9)
    corner = source[np.linalg.norm(source - source[0], axis=1).argsort()[: len(source) // 12]]
    assert concluded(registrar, corner, target, truth, log_odds).success == success


@pytest.mark.parametrize(("log_odds", "success"), [(-1.0, True), (-4.0, False)])
def test_a_fit_to_a_lasers_precision_outweighs_a_mild_doubt(registrar, log_odds, success):
    assert concluded(registrar, *simulate_pair(0, "hall", 0.8), log_odds).success == success


@pytest.fixture(scope="module")
def table():
    thing = join([box((0.1, 0.04, 0.05), yaw=0.4), cylinder(0.02, 0.09, (0.03, 0.03, 0))])
    scanner, scans, eyes = Scanner(np.random.default_rng(0), join([thing, lathe((0.4, 0.4), (-0.02, 0), 200)])), [], []
    for angle in (0.3, 0.9):
        eye = np.array([-0.5 * np.cos(angle), -0.5 * np.sin(angle), 0.5])
        scans.append(scanner.depth_view(eye, angle, -0.75, 1.0, 2, 6e-4, 260) - eye)
        eyes.append(eye)
    return scans[0], move(TURN, scans[1]), TURN @ pose(shift=eyes[0] - eyes[1]), pose(shift=-eyes[0])


def test_a_table_does_not_outvote_what_stands_on_it(registrar, table):
    source, target, truth, _ = table
    result = registrar.register(source, target)
    assert result.success
    assert misplacement(result.transform, truth, source) < 0.002


def test_matches_on_a_bare_table_do_not_hold_its_object_off_its_place(registrar, table, monkeypatch):
    source, target, truth, to_source = table
    start = torch.tensor(truth @ to_source @ pose((0, 0, 0.1)) @ np.linalg.inv(to_source))
    pair, pipeline = registrar.pair(source, target), registrar.pipeline()
    matched = pair.match(1.0, "origin")
    points, turned = matched.source.level.points, matched.to_working(start)
    held = Correspondences(points, transform(turned, points), torch.ones(len(points)))
    monkeypatch.setattr("malca.rigid.pipeline.rematch_inliers", lambda *_: held)
    with torch.inference_mode():
        result = pipeline.conclude(pair, Candidates(matched, turned[None], torch.tensor([5.0])), None)
    assert misplacement(result.transform, truth, source) < 0.002


def test_a_runner_up_that_agrees_far_more_widely_takes_over(registrar):
    source, target, truth = simulate_pair(1, "hall", overlap=0.8)
    pair = registrar.pair(source, target)
    matched = pair.match(1.0, "origin")
    poses = matched.to_working(torch.tensor(np.stack([truth @ pose((0, 2, 1), (1, 0, 0)), truth])))
    with torch.inference_mode():
        result = registrar.pipeline().conclude(pair, Candidates(matched, poses, torch.tensor([5.0, 3.5])), None)
    assert result.success
    assert misplacement(result.transform, truth, source) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_hall_is_never_approved_half_turned(registrar, seed):
    source, target, truth = simulate_pair(seed, "hall", overlap=0.9)
    rng = np.random.default_rng(seed)
    result = registrar.register(rng.permutation(source)[:1200], rng.permutation(target)[:1200])
    assert not result.success or misplacement(result.transform, truth, source) < 0.3


def test_a_few_points_are_tested_against_the_dense_scans_surface(registrar):
    source, target, truth = simulate_pair(2, "hall", overlap=0.9)
    result = registrar.register(np.random.default_rng(0).permutation(source)[:700], target)
    assert result.success
    assert misplacement(result.transform, truth, source) < 0.02
