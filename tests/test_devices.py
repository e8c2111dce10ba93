from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import stand_in_runs
import torch
from helpers import mean_gap

from malca import MaLCARegistrar

CASES = [("rigid", "room"), ("nonrigid", "body")]


@pytest.fixture(scope="module")
def on_stand_in():
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch has no devices written in Python")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield lambda *call: pool.submit(*call).result()


def test_the_stand_in_refuses_to_mix_devices(on_stand_in):
    with pytest.raises(RuntimeError, match="two devices"):
        on_stand_in(stand_in_runs.mix_devices)


@pytest.mark.parametrize(("model", "pair"), CASES)
def test_a_registration_keeps_the_network_on_the_device(on_stand_in, model, pair, request):
    source, target = (cloud[::6] for cloud in request.getfixturevalue(pair)[:2])
    moved, fetched = on_stand_in(stand_in_runs.register, model, source, target)
    assert mean_gap(moved, MaLCARegistrar.from_pretrained(model).register(source, target).warp(source)) < 0.01
    assert len(fetched) >= 3
    assert not any(fetched)


def test_a_training_step_has_the_cpus_gradients(on_stand_in):
    expected, found = on_stand_in(stand_in_runs.gradients, "nonrigid")
    np.testing.assert_allclose(found, expected, atol=0.01 * abs(expected).max())


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "pair"), CASES)
def test_a_gpu_registers_as_the_cpu_does(model, pair, request):
    source, target, _ = request.getfixturevalue(pair)
    registrar = MaLCARegistrar.from_pretrained(model)
    expected = registrar.register(source, target).warp(source)
    assert mean_gap(registrar.to("cuda").register(source, target).warp(source), expected) < 0.01


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "pair"), CASES)
def test_a_gpu_gives_the_same_result_on_every_run(model, pair, request):
    source, target, _ = request.getfixturevalue(pair)
    registrar = MaLCARegistrar.from_pretrained(model).to("cuda")
    np.testing.assert_array_equal(*(registrar.register(source, target).warp(source) for _ in range(2)))
