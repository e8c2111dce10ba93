"""What a plain install needs, and what it must never touch."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

import malca

BLOCKS = (
    "morton_serialize, BiMambaEncoder, MCALayer, DualSoftmaxMatcher, "
    "fused_neighbor_matching, LocalRematcher, weighted_svd, KPFCN"
)


def run_python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_the_base_install_is_wheels_from_a_registry():
    base = [line for line in requires("malca") if "extra ==" not in line]
    assert {line.split(">=")[0] for line in base} == {
        "llvmlite",
        "numba",
        "numpy",
        "safetensors",
        "scipy",
        "torch",
        "tqdm",
        "typing-extensions",
    }


def test_it_registers_with_no_compiler_no_network_and_broken_accelerators(tmp_path):
    for name in ("pykeops", "mamba_ssm"):
        (tmp_path / f"{name}.py").write_text("raise ValueError('failed to compile')")
    code = f"""
import sys
def forbid(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(event)
sys.addaudithook(forbid)
sys.path.insert(0, {str(tmp_path)!r})
import malca, malca.simulation
print(malca.MaLCARegistrar().register(*malca.simulation.simulate_pair(0)[:2]).success)
"""
    assert run_python(code, PATH="") == ["True"]


def copy_without_a_cache(folder):
    """Returns the environment that imports the copy."""
    shutil.copytree(Path(malca.__file__).parent, folder / "malca", ignore=shutil.ignore_patterns("__pycache__"))
    return {"PYTHONPATH": str(folder), "NUMBA_CACHE_DIR": ""}


def test_it_registers_where_no_cache_can_be_written(tmp_path, monkeypatch):
    environment = copy_without_a_cache(tmp_path)
    # Files in the folders' places, since permissions do not stop root.
    for folder in [tmp_path, *(path for path in tmp_path.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    home = str(tmp_path / "__pycache__")
    monkeypatch.chdir(tmp_path)
    code = """
import malca, malca.simulation
print(malca.__file__, malca.MaLCARegistrar().register(*malca.simulation.simulate_pair(0)[:2]).success)
"""
    assert run_python(code, **environment, HOME=home, XDG_CACHE_HOME=home) == [
        str(tmp_path / "malca/__init__.py"),
        "True",
    ]
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
@pytest.mark.parametrize("full_disk", [False, True])
def test_a_kernel_is_cached_unless_the_disk_is_full(tmp_path, monkeypatch, full_disk):
    environment = copy_without_a_cache(tmp_path)
    monkeypatch.chdir(tmp_path)
    code = f"""
import resource
import numpy as np
from malca.geometry.motions import moments
if {full_disk}:
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(int(moments(np.ones((3, 1)), np.array([1.0, 2, 3]))[0, 0]))
"""
    assert run_python(code, **environment) == ["6"]
    assert len(list(tmp_path.rglob("*.nbc"))) == (not full_disk)


def test_blocks_import_without_the_rest():
    loaded = run_python(f"import sys; from malca import {BLOCKS}; print(*sys.modules)")
    assert not {"malca.registrar", "malca.io", "malca.training", "malca.rigid"} & set(loaded)


def test_registering_does_not_wait_for_sympy_or_the_compiler():
    loaded = run_python("""
import sys, torch
before = set(sys.modules)
from malca import MaLCARegistrar
from malca.simulation import simulate_deforming_pair, simulate_pair
MaLCARegistrar().register(*simulate_pair(0)[:2])
MaLCARegistrar.from_pretrained("nonrigid").register(*simulate_deforming_pair(0)[:2])
print(*set(sys.modules) - before)
""")
    assert "malca.rigid.verdict" in loaded
    assert not {"sympy", "torch._dynamo"} & set(loaded)


def test_help_needs_no_torch():
    code = "import sys, malca.cli\ntry: malca.cli.main(['register', '--help'])\nexcept SystemExit: print(*sys.modules)"
    words = run_python(code)
    assert "--save-transform" in words
    assert not {"torch", "numba", "numpy"} & set(words)


def test_every_public_name_resolves():
    assert [getattr(malca, name).__name__ for name in malca.__all__] == malca.__all__
