"""Peak memory of each reader and writer, as a multiple of the cloud's own arrays. Exits 1 if any is above 3.

    python benchmarks/files.py [--points 10000000] [--plain] [SUFFIX ...]

Each format gets a new process, which writes a new cloud, reads it, and writes it again after a move; "write" is the
worse of the two. The figures include the cloud.
It has float64 points, colours and intensities, or with --plain only float32 points. Mesh formats get a height
field of that many vertices. "parts" writes a PLY from twenty clouds. Linux only.
"""

import argparse
import ctypes
import gc
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import cost, emit, in_new_process

from malca.io import PointCloud, read_points, write_parts, write_points

LIMIT = 3.0
MESHES = ("mesh.ply", "stl", "obj", "off", "glb")
FORMATS = ("ply", "pcd", "las", "laz", "e57", "ptx", "npy", "npz", "pt", "bin", "csv", "xyz", "pts", *MESHES, "parts")
TURN = np.array([[0.6, -0.8, 0, 1], [0.8, 0.6, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]])


def make_cloud(count: int, is_plain: bool, is_mesh: bool = False) -> PointCloud:
    rng, side = np.random.default_rng(0), round(count**0.5)
    if is_mesh:
        grid = np.arange(side * side, dtype=np.int32).reshape(side, side)
        quads = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], axis=-1).reshape(-1, 4)
        points = np.column_stack([*np.divmod(grid.ravel(), side), rng.random(grid.size).round(3)])
        return PointCloud(points.astype(np.float32), faces=quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3))
    points = rng.uniform(-50, 50, (count, 3)).round(4)
    if is_plain:
        return PointCloud(points.astype(np.float32))
    fields = {name: rng.integers(0, 256, count, np.uint8) for name in ("red", "green", "blue")}
    return PointCloud(points, fields={"intensity": rng.integers(0, 4096, count, np.uint16), **fields})


def megabytes_of(cloud: PointCloud) -> float:
    arrays = (cloud.points, cloud.normals, cloud.faces, *cloud.fields.values())
    return sum(array.nbytes for array in arrays if array is not None) / 2**20


def save(path: Path, cloud: PointCloud) -> None:
    if path.suffix == ".pt":
        import torch

        torch.save(torch.from_numpy(cloud.points), path)
    else:
        write_points(path, cloud)


def added(work: Callable[[], Any]) -> tuple[float, float]:
    """The megabytes that a call adds at its peak, and its seconds on the CPU."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or memory freed earlier would hide some.
    start = time.process_time()
    return cost(work)["added MB"], round(time.process_time() - start, 1)


def measure(name: str, count: int, is_plain: bool) -> dict[str, float]:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        if name == "parts":
            parts = (make_cloud(count // 20, is_plain) for _ in range(20))
            peak, seconds = added(lambda: write_parts(Path(folder, "a.ply"), parts))
            return {
                "write": round(peak / (20 * megabytes_of(make_cloud(count // 20, is_plain))), 2),
                "write s": seconds,
            }
        path, columns, clouds = Path(folder, f"a.{name}"), 3 if is_plain else 7, []
        save(path, make_cloud(100, is_plain, name in MESHES))
        read_points(path, columns=columns)  # Imports are not the reader's memory.
        new = [make_cloud(count, is_plain, name in MESHES)]
        if name == "pt":
            save(path, new.pop())
        first_write = 1 + added(lambda: save(path, new[0]))[0] / megabytes_of(new.pop()) if new else 0
        peak, seconds = added(lambda: clouds.append(read_points(path, columns=columns)))
        size = megabytes_of(clouds[0])
        figures = {"cloud MB": round(size), "read": round(peak / size, 2), "read s": seconds}
        if name != "pt":
            moved = clouds.pop().transformed(TURN)
            peak, seconds = added(lambda: write_points(path, moved))
            figures |= {"write": round(max(first_write, 1 + peak / megabytes_of(moved)), 2), "write s": seconds}
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--points", type=int, default=10_000_000)
    parser.add_argument("--plain", action="store_true")
    options, worst = parser.parse_args(), 0.0
    for name in options.formats:
        emit(name, figures := in_new_process(measure, name, options.points, options.plain))
        worst = max(worst, figures.get("read", 0), figures.get("write", 0))
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
