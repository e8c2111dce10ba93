"""The primitives' paths for a GPU: on the CPU, and on a GPU where there is one."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from malca.ops.devices import check_device, has_native_bfloat16
from malca.ops.distances import distances, distances_torch
from malca.ops.eigen import symmetric_eigen_torch
from malca.ops.jit import untraced
from malca.ops.neighbors import nearest_by_force
from malca.ops.sums import sum_by_label

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@on_each_device
def test_eigh_goes_in_chunks_that_cusolver_takes(device, monkeypatch):
    sizes, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrices: sizes.append(len(matrices)) or eigh(matrices))
    roots = torch.randn(70_000 if device == "cuda" else 10_000, 3, 3)
    matrices = roots @ roots.mT
    values, vectors = (part.cpu() for part in symmetric_eigen_torch(matrices.to(device)))
    assert max(sizes) <= 4096
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrices), atol=1e-3)
    torch.testing.assert_close(vectors * values[:, None] @ vectors.mT, matrices, atol=1e-3, rtol=0)


@on_each_device
@pytest.mark.parametrize("function", [distances, distances_torch])
def test_distances_are_exact_far_from_the_origin(device, function):
    a, b = torch.rand(2, 40, 3) + 1000, torch.rand(2, 50, 3) + 1000
    np.testing.assert_allclose(function(a.to(device), b.to(device)).cpu(), list(map(cdist, a, b)), atol=1e-6)


@on_each_device
def test_a_nan_query_has_no_neighbour(device):
    queries = torch.tensor([[torch.nan, 0, 0], [0, 1, 0]], device=device)
    assert nearest_by_force(torch.eye(3, device=device), queries, 1, torch.inf)[1].tolist() == [[-1], [1]]


@on_each_device
def test_sums_by_label_are_right_and_the_same_on_every_run(device):
    values, labels, expected = torch.randn(50_000, 3), torch.randint(7, (50_000,)).int(), np.zeros((9, 3))
    np.add.at(expected, labels.numpy(), values.double().numpy())
    first, *others = (sum_by_label(values.to(device), labels.to(device), 9).cpu() for _ in range(10))
    np.testing.assert_allclose(first, expected, atol=0.01)
    assert all(torch.equal(first, other) for other in others)


def test_mps_is_refused_by_name():
    check_device("cuda:1")
    with pytest.raises(ValueError, match="MPS, which has no float64"):
        check_device(torch.device("mps"))


@pytest.mark.parametrize(("generation", "native"), [(7, False), (8, True)])
def test_emulated_bfloat16_does_not_count(monkeypatch, generation, native):
    card = {
        "device": nullcontext,
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "get_device_properties": lambda _: SimpleNamespace(major=generation),
        "_check_bf16_tensor_supported": lambda _: True,
    }
    for name, function in card.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch.version, "cuda", "12.4")
    assert torch.cuda.is_bf16_supported()
    assert has_native_bfloat16(torch.device("cuda")) == native


@pytest.mark.gpu
def test_bfloat16_is_native_from_ampere_on():
    expected = torch.version.hip is not None or torch.cuda.get_device_capability()[0] >= 8
    assert has_native_bfloat16(torch.device("cuda")) == expected


def test_untraced_wraps_once(monkeypatch):
    wrapped, disable = [], torch.compiler.disable
    disable(abs)  # imports the compiler
    monkeypatch.setattr(torch.compiler, "disable", lambda function: wrapped.append(function) or disable(function))
    negate = untraced(lambda x: -x)
    assert ([negate(1), negate(2)], len(wrapped)) == ([-1, -2], 1)
