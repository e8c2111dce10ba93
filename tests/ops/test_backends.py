"""mamba-ssm and PyKeOps run here for real: the first through its reference scan, the second on its CPU engine."""

import importlib
import subprocess
import sys
from types import ModuleType
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from helpers import misplacement, need
from scipy.spatial import KDTree

from malca import MCALayer, set_backend
from malca.cli import main
from malca.nn.mamba import Mamba
from malca.ops import backends
from malca.ops.neighbors import NeighborIndex

CUDA = torch.device("cuda")


@pytest.fixture(autouse=True)
def _forget_choices():
    yield
    backends._named.clear()
    backends._failure.cache_clear()


@pytest.fixture
def mamba_ssm(monkeypatch):
    """Its Mamba module, with the CUDA and Triton parts left out and its reference scan in their place."""
    package = ModuleType("mamba_ssm")
    package.__path__ = list(need("mamba_ssm").submodule_search_locations)
    stand_ins = (
        "selective_scan_cuda",
        "mamba_ssm.ops.triton.layer_norm",
        "mamba_ssm.ops.triton.selective_state_update",
    )
    for name, module in {"mamba_ssm": package, **{name: MagicMock() for name in stand_ins}}.items():
        monkeypatch.setitem(sys.modules, name, module)
    interface = importlib.import_module("mamba_ssm.ops.selective_scan_interface")
    simple = importlib.import_module("mamba_ssm.modules.mamba_simple")
    interface.selective_scan_fn = simple.selective_scan_fn = interface.selective_scan_ref
    yield simple
    for name in [name for name in sys.modules if name.startswith("mamba_ssm.") and name not in stand_ins]:
        del sys.modules[name]


@pytest.mark.parametrize("backend", ["numba", "torch", "mamba-ssm"])
def test_one_state_dict_gives_mamba_ssms_values_and_gradients(mamba_ssm, backend):
    theirs, ours, x, results = mamba_ssm.Mamba(24, use_fast_path=False), Mamba(24), torch.randn(2, 37, 24), []
    ours.load_state_dict(theirs.state_dict())
    set_backend("scan", backend)
    for module in (ours, theirs):
        y = module(x)
        y.square().sum().backward()
        results.append((y, {name: parameter.grad for name, parameter in module.named_parameters()}))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-5)


def test_pykeops_finds_scipys_neighbours():
    need("pykeops")
    set_backend("neighbors", "pykeops")
    points, queries = torch.rand(500, 3), torch.rand(80, 3)
    distances, rows = NeighborIndex(points).query(queries, 4, 0.12)
    expected = KDTree(points).query(queries, 4, distance_upper_bound=0.12)
    np.testing.assert_allclose(distances, expected[0], atol=1e-6)
    np.testing.assert_array_equal(rows, np.where(expected[1] == 500, -1, expected[1]))


def test_a_package_that_fails_at_import_is_passed_over_unless_it_is_named(tmp_path, monkeypatch):
    (tmp_path / "mamba_ssm.py").write_text("raise ValueError('failed to compile')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mamba_ssm", raising=False)
    assert backends.backend_for("scan", CUDA).name == "torch"
    set_backend("scan", "mamba-ssm")
    with pytest.raises(RuntimeError, match="mamba-ssm cannot run on cpu: ValueError: failed to compile"):
        Mamba(8)(torch.rand(1, 4, 8))
    with pytest.raises(ValueError, match="has the back ends"):
        set_backend("scan", "pykeops")


def test_the_torch_back_ends_register_alike(registrar, room):
    clouds = room[0][::6], room[1][::6]
    expected = registrar.register(*clouds).transform
    for primitive in backends.PRIMITIVES:
        set_backend(primitive, "torch")
    assert misplacement(registrar.register(*clouds).transform, expected, clouds[0]) < 0.005


def test_info_says_what_runs_and_why(capsys):
    set_backend("neighbors", "torch")
    assert main(["info"]) == 0
    assert "scan: numba (the fastest on a CPU)\n  neighbors: torch (named by set_backend)" in capsys.readouterr().out


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_layer_works_under_autocast_and_compile(device):
    layer = MCALayer(32)
    inputs = [torch.randn(2, count, width) for width in (32, 3) for count in (40, 50)]
    expected = layer(*inputs)[0]
    layer, inputs = layer.to(device), [tensor.to(device) for tensor in inputs]
    compiled = torch.compile(layer, backend="aot_eager")(*inputs)[0]
    torch.testing.assert_close(compiled.cpu(), expected, atol=1e-3, rtol=1e-3)
    compiled.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(layer(*inputs)[0].float().cpu(), expected, atol=0.05, rtol=0.05)


def test_a_layer_compiles_whole_with_the_torch_scan():
    layer, inputs = MCALayer(16), [torch.randn(1, count, width) for width in (16, 3) for count in (6, 7)]
    expected = layer(*inputs)
    set_backend("scan", "torch")
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(layer, backend="eager", fullgraph=True)(*inputs), expected)


def test_compiling_works_before_any_kernel_is_loaded():
    program = """
import torch, malca
encoder, features, points = malca.BiMambaEncoder(8), torch.rand(1, 9, 8), torch.rand(1, 9, 3)
def work():
    return encoder(features, points), malca.weighted_svd(points, points.flip(1)).rotation
torch.testing.assert_close(torch.compile(work, backend="eager")(), work())
"""
    subprocess.run([sys.executable, "-c", program], check=True)
