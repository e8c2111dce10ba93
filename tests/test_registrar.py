import numpy as np
import pytest
import torch
from helpers import misplacement, move, pose
from scipy.spatial import KDTree

from malca import Config, MaLCARegistrar
from malca.simulation import simulate_pair
from malca.simulation.outdoors import make_outdoors
from malca.simulation.sensors import Scanner


def test_two_scans_of_a_room(room, room_result):
    source, target, truth = room
    assert room_result.success
    assert room_result.transform.dtype == np.float64
    assert misplacement(room_result.transform, truth, source) < 0.045
    np.testing.assert_allclose(room_result.transform[:3, :3] @ room_result.transform[:3, :3].T, np.eye(3), atol=1e-12)
    near = KDTree(target).query(move(truth, source))[0] < room_result.voxel_size
    assert room_result.overlap >= near.mean() - 0.1
    assert 0 < room_result.residual < 0.02


def test_rematching_raises_the_share_of_right_matches(room, room_result):
    before, after = (
        np.linalg.norm(move(room[2], matches.source_points) - matches.target_points, axis=1) < 0.1
        for matches in (room_result.initial_matches, room_result.matches)
    )
    assert after.mean() > max(0.6, before.mean())
    assert after.sum() > 60


@pytest.mark.parametrize("kind", ["hall", "outdoors", "object"])
def test_other_sensors(registrar, kind):
    source, target, truth = simulate_pair(1, kind)
    result = registrar.register(source, target)
    assert result.success
    assert misplacement(result.transform, truth, source) < 0.05 * result.voxel_size


def test_the_pose_moves_the_source_onto_the_target_exactly(registrar, room):
    source, truth = room[0], pose((0, 0, np.radians(30)), (1, 2, 3))
    result = registrar.register(source, move(truth, source[::-1]))
    assert misplacement(result.transform, truth, source) < 5e-4
    np.testing.assert_allclose(result.warp(source), move(truth, source), atol=2e-3)
    np.testing.assert_allclose(result.warp(torch.from_numpy(source)), result.warp(source))
    np.testing.assert_allclose(move(result.inverse, result.warp(source)), source, atol=1e-9)


@pytest.mark.parametrize("factor", [0.001, 1000])
def test_any_unit(registrar, room, room_result, factor):
    result = registrar.register(room[0] * factor, room[1] * factor)
    assert result.voxel_size == pytest.approx(room_result.voxel_size * factor)
    np.testing.assert_allclose(result.transform[:3] / [1, 1, 1, factor], room_result.transform[:3], atol=1e-4)


def test_map_coordinates(registrar, room, room_result):
    offset = pose(shift=(5e5, 4.5e6, 100))
    source, target = move(offset, room[0]), move(offset, room[1])
    for sensor, expected, limit in ((offset[:3, 3], room_result.transform, 0.005), (None, room[2], 0.045)):
        result = registrar.register(source, target, source_viewpoint=sensor, target_viewpoint=sensor)
        assert result.success
        assert misplacement(result.transform, offset @ expected @ np.linalg.inv(offset), source) < limit
    with pytest.warns(UserWarning, match="source.*precision is already lost"):
        registrar.register(source.astype(np.float32), target)


def test_any_frame(registrar, room):
    own, other = pose((1, 2, 0), (3, -2, 5)), pose((0, -1, 2), (-1, 0, 4))
    result = registrar.register(move(own, room[0]), move(other, room[1]))
    assert result.success
    assert misplacement(np.linalg.inv(other) @ result.transform @ own, room[2], room[0]) < 0.045


def test_viewpoints_may_be_given(registrar, room, room_result):
    shift = np.array([40.0, 0, 0])
    result = registrar.register(room[0] + shift, room[1] + shift, source_viewpoint=shift, target_viewpoint=shift)
    np.testing.assert_allclose(result.initial_matches.scores[:50], room_result.initial_matches.scores[:50], rtol=1e-2)


def test_voxel_size_may_be_given(registrar, room):
    result = registrar.register(*room[:2], voxel_size=0.07)
    assert result.voxel_size == 0.07
    assert misplacement(result.transform, room[2], room[0]) < 0.045


def test_stray_far_points_change_nothing(registrar, room, room_result):
    strays = np.random.default_rng(0).normal(size=(120, 3)) * np.repeat([30, 1e4, 1e30], 40)[:, None]
    result = registrar.register(np.concatenate([strays, room[0]]), np.concatenate([room[1], strays]))
    assert result.success
    assert result.voxel_size == pytest.approx(room_result.voxel_size, rel=0.1)
    assert misplacement(result.transform, room[2], room[0]) < 0.045


@pytest.mark.parametrize("swap", [False, True])
def test_a_scan_inside_a_map_ten_times_its_area(registrar, room, swap):
    rooms = [simulate_pair(seed)[0] + np.array([6 * (seed % 3), 6 * (seed // 3), 0]) for seed in range(1, 10)]
    clouds = room[0], np.concatenate([room[1], *rooms])
    result = registrar.register(*clouds[:: -1 if swap else 1])
    assert result.success
    assert misplacement(result.inverse if swap else result.transform, room[2], room[0]) < 0.05


def test_the_work_follows_the_budget_and_not_the_extent_or_the_count(registrar, room):
    rng = np.random.default_rng(0)
    wide = Scanner(rng, make_outdoors(rng)).sweep(np.array([0, 0, 2.0]), -0.4, 0.2, 32, 700, 50, 0.02)
    dense = np.repeat(room[0], 2_000_000 // len(room[0]), 0)
    for cloud in (wide, dense + rng.normal(0, 0.003, dense.shape)):
        result = registrar.register(cloud, cloud + 1)
        assert 1000 < len(result.previews[0]) < 6500
        assert misplacement(result.transform, pose(shift=(1, 1, 1)), cloud[::100]) < result.voxel_size / 20


def test_one_answer_in_any_mode_and_on_any_number_of_threads(room, room_result):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    registrar = MaLCARegistrar()
    for mode in (registrar.train, registrar.eval):
        np.testing.assert_array_equal(mode().register(*room[:2]).transform, room_result.transform)
    with torch.autocast("cpu"), torch.inference_mode():
        np.testing.assert_array_equal(registrar.register(*room[:2]).transform, room_result.transform)
    try:
        for count in (1, 8):
            torch.set_num_threads(count)
            np.testing.assert_allclose(registrar.register(*room[:2]).transform, room_result.transform, atol=1e-4)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(state, torch.get_rng_state())


def test_a_batch_equals_its_pairs_alone_and_is_differentiable(room):
    registrar, pairs = MaLCARegistrar(), [room[:2], (room[1][:50], room[0][:80])]
    output = registrar(registrar.make_batch(pairs))
    for item, pair in enumerate(pairs):
        alone = registrar(registrar.make_batch([pair]))
        torch.testing.assert_close(
            output.source_features[item, output.source_mask[item]], alone.source_features[0], rtol=1e-3, atol=1e-2
        )
        torch.testing.assert_close(output.matches.scores[item, :3], alone.matches.scores[0, :3], rtol=1e-2, atol=1e-6)
    output.matches.scores.sum().backward()
    assert all(
        parameter.grad is not None and parameter.grad.isfinite().all() for parameter in registrar.network.parameters()
    )


def test_the_paper_preset_has_the_papers_sizes_and_runs(room):
    registrar = MaLCARegistrar.from_config("paper-rigid")
    assert (len(registrar.network.layers), registrar.network.matcher.dim, registrar.rematcher.neighbors) == (
        3,
        528,
        (100, 34, 12, 4),
    )
    result = registrar.register(*room[:2], voxel_size=0.1)
    assert np.linalg.det(result.transform) == pytest.approx(1)
    assert not result.success


def test_an_option_that_a_pipeline_cannot_use_is_refused(room):
    with pytest.raises(ValueError, match="initial needs a model with a search"):
        MaLCARegistrar.from_config(Config(search=False)).register(*room[:2], initial=np.eye(4))


@pytest.mark.parametrize("model", ["rigid", "nonrigid"])
def test_torchs_default_dtype_changes_nothing(model, room, body):
    source, target = (room if model == "rigid" else body)[:2]
    pairs = (source + 9, target), (source, np.random.default_rng(0).normal(size=(2000, 3)) / 3)
    expected = [MaLCARegistrar.from_pretrained(model).register(*pair) for pair in pairs]
    torch.set_default_dtype(torch.float64)
    try:
        results = [MaLCARegistrar.from_pretrained(model).register(*pair) for pair in pairs]
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_allclose(results[0].warp(source + 9), expected[0].warp(source + 9), atol=2e-3)
    assert [result.success for result in results] == [result.success for result in expected]
