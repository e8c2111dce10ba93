import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from helpers import Registered, misplacement
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from malca import MaLCARegistrar, WarpField


def test_a_prepared_target_is_encoded_once_and_gives_the_same_pose(room, room_result):
    registrar, passes, points = MaLCARegistrar(), [], room[1].copy()
    registrar.network.backbone.register_forward_hook(lambda *_: passes.append(1))
    target = registrar.prepare(points)
    points[:] = 0
    for _ in range(3):
        np.testing.assert_array_equal(registrar.register(room[0], target).transform, room_result.transform)
    assert len(passes) == 3 + 1


def test_pinned_scans_share_a_voxel_size(registrar, room):
    source, target = (registrar.prepare(cloud, voxel_size=0.06) for cloud in room[:2])
    result = registrar.register(source, target)
    assert result.voxel_size == 0.06
    assert misplacement(result.transform, room[2], room[0]) < 0.045
    with pytest.raises(ValueError, match="different voxel sizes"):
        registrar.register(source, registrar.prepare(room[1], voxel_size=0.1))


def test_encodings_by_other_weights_are_not_reused(registrar, room, room_result):
    other = MaLCARegistrar.from_config("rigid")
    target = other.prepare(room[1])
    assert not other.register(room[0], target).success
    np.testing.assert_array_equal(registrar.register(room[0], target).transform, room_result.transform)


def test_threads_share_a_registrar_and_a_scan(registrar, room, room_result):
    target = registrar.prepare(room[1])
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: registrar.register(room[0], target), range(4)):
            np.testing.assert_allclose(result.transform, room_result.transform, atol=1e-4)


def test_new_threads_keep_torchs_thread_count(room_result):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads()


def test_a_scan_that_was_registered_can_be_trained_on(room):
    registrar = MaLCARegistrar()
    pair = [registrar.prepare(cloud[::20]) for cloud in room[:2]]
    registrar.register(*pair)
    registrar(registrar.make_batch([pair])).matches.scores.sum().backward()
    assert registrar.network.context_head.weight.grad.any()


def test_pickling(registrar, room, room_result):
    target = registrar.prepare(room[1])
    result = registrar.register(room[0], target)
    registrar, target, result = pickle.loads(pickle.dumps((registrar, target, result)))
    np.testing.assert_array_equal(registrar.register(room[0], target).transform, result.transform)
    np.testing.assert_array_equal(result.transform, room_result.transform)


@pytest.mark.parametrize(
    "method", [method for method in ("fork", "spawn") if method in multiprocessing.get_all_start_methods()]
)
def test_worker_processes(registrar, room, room_result, method):
    loader = DataLoader(Registered(registrar, room[:2]), num_workers=1, multiprocessing_context=method, timeout=120)
    torch.testing.assert_close(next(iter(loader))[0], torch.from_numpy(room_result.transform), atol=1e-4, rtol=0)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_allclose(
            pool.apply_async(registrar.register, room[:2]).get(60).transform, room_result.transform, atol=1e-4
        )


def test_results_and_scans_travel_without_shared_memory(registrar, room):
    """Moving a tensor there hangs in a forked worker, but only if the parent has used several threads."""
    target = registrar.prepare(room[1])
    result = registrar.register(room[0], target)
    field = WarpField(room[0][:9], room[0][:9] + 1, np.tile(np.eye(3), (9, 1, 1)))
    moved = field(room[0][:50])
    packed = bytes(ForkingPickler.dumps((target, result, field)))
    assert b"torch.multiprocessing" not in packed
    other_target, other_result, other_field = pickle.loads(packed)
    np.testing.assert_array_equal(other_result.distances(room[0][:500]), result.distances(room[0][:500]))
    np.testing.assert_array_equal(registrar.register(room[0], other_target).transform, result.transform)
    np.testing.assert_array_equal(other_field(room[0][:50]), moved)


@pytest.mark.parametrize("part", ["network.backbone.stem.linear.weight", "viewpoint_finder.scorer.linear.bias"])
def test_a_change_to_any_weight_of_the_encoder_is_noticed(room, part):
    registrar = MaLCARegistrar()
    target = registrar.prepare(room[1])
    registrar.register(room[0], target)
    registrar.get_parameter(part).data.mul_(-1).sub_(20 * part.endswith("bias"))
    reused, fresh = (registrar.register(room[0], cloud).initial_matches for cloud in (target, room[1]))
    np.testing.assert_array_equal(reused.scores, fresh.scores)


def test_a_second_voxel_size_is_honoured_and_leaves_the_first_scan_as_it_was(registrar, room):
    first = registrar.prepare(room[1], voxel_size=0.06)
    second = registrar.prepare(first, voxel_size=0.08)
    assert [registrar.register(room[0], scan).voxel_size for scan in (first, second)] == [0.06, 0.08]
    assert registrar.register(room[0], first, voxel_size=0.07).voxel_size == 0.07


@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_rows_are_the_callers_whatever_was_dropped(registrar, missing):
    points = np.random.default_rng(0).normal(size=(60, 3))
    points[np.flatnonzero(missing)] = np.nan
    scan = registrar.prepare(points)
    np.testing.assert_array_equal(scan.at_rows(np.arange(60)), points)
    np.testing.assert_array_equal(points[scan.caller_rows(np.arange(len(scan.points)))], scan.points)


def test_a_batch_is_made_without_the_backbone(room):
    registrar = MaLCARegistrar()
    registrar.network.backbone.register_forward_hook(lambda *_: pytest.fail("the backbone ran"))
    assert len(registrar.make_batch([room[:2]]).pyramids) == 2


def test_the_users_own_children_keep_their_threads(registrar, room_result):
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(torch.get_num_threads).get(60) == 3
    finally:
        torch.set_num_threads(threads)
