"""A write that fails raises, and leaves the old file and no other."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from malca.io import (
    SUFFIXES,
    PointCloud,
    PointFileError,
    load_pickle,
    read_points,
    read_transform,
    write_parts,
    write_points,
    write_transform,
)

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings("ignore::malca.io.DataLossWarning")
VALUES = np.random.default_rng(0).random((300, 3))
MESH = PointCloud(
    VALUES,
    VALUES,
    fields=dict(zip(("red", "green", "blue"), VALUES.T, strict=True)),
    faces=np.arange(300).reshape(-1, 3),
)


@contextmanager
def size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def check_fails_cleanly(folder, write):
    write()
    before = {path: path.read_bytes() for path in folder.iterdir()}
    size = max(map(len, before.values()))
    for limit in (size - 1, size - 10, size // 2, 5):
        with pytest.raises(OSError), size_limit(limit):  # noqa: PT011
            write()
        assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("suffix", sorted(set(SUFFIXES) - {".pt", ".pth"}))
def test_clouds(tmp_path, suffix):
    check_fails_cleanly(tmp_path, lambda: write_points(tmp_path / f"a{suffix}", MESH))


def test_parts_and_transforms(tmp_path):
    check_fails_cleanly(tmp_path, lambda: write_transform(tmp_path / "a.txt", np.eye(4)))
    check_fails_cleanly(tmp_path, lambda: write_parts(tmp_path / "a.ply", [MESH, MESH]))


def test_warp_fields_and_checkpoints(tmp_path):
    from malca import MaLCARegistrar, WarpField

    check_fails_cleanly(tmp_path, lambda: WarpField(VALUES, VALUES, np.ones((300, 3, 3))).save(tmp_path / "warp"))
    registrar = MaLCARegistrar()
    check_fails_cleanly(tmp_path, lambda: registrar.save_pretrained(tmp_path))


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_partial_file(tmp_path, saved, name):
    path = saved("a.txt", "old")
    code = f"""
import signal, malca.io
signal.signal(signal.SIGINT, signal.default_int_handler), signal.signal(signal.SIGHUP, signal.SIG_DFL)
with malca.io.atomic_write({str(path)!r}) as temporary:
    temporary.write_text("new")
    signal.raise_signal(signal.{name})
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == -getattr(signal, name)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_pipe_is_refused_at_once(tmp_path):
    os.mkfifo(path := tmp_path / "a.ply")
    for read in (read_points, read_transform, load_pickle):
        with pytest.raises(PointFileError, match="pipe"):
            read(path)
    with pytest.raises(OSError, match="pipe"):
        write_points(path, VALUES)
    assert path.is_fifo()
