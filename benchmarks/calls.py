"""Every public call and command, on a small and a large input, in milliseconds as [median, mean].

    python benchmarks/calls.py [--points N ...]

The inputs are three simulated laser scans of a hall, and a body in two poses. Open3D is timed where it has the call.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import open3d as o3d
from peers import open3d_features
from timing import emit

from malca import MaLCARegistrar, fit_warp, write_points
from malca.simulation import simulate_deforming_pair
from malca.simulation.sites import simulate_site

Calls = dict[str, Callable[[], Any]]
VOXEL = 0.1  # for Open3D


def rigid_calls(count: int, folder: Path) -> Calls:
    scans = simulate_site(7, 3, rings=round((count / 1.8) ** 0.5))
    clouds, truth, registrar = [scan.points for scan in scans], scans[0].transform_to(scans[1]), MaLCARegistrar()
    (source, target), result, prepared = clouds[:2], registrar.register(*clouds[:2]), registrar.prepare(clouds[1])
    paths = [str(folder / f"{number}.ply") for number in range(3)]
    for path, cloud in zip(paths, clouds, strict=True):
        write_points(path, cloud)
    own, other = (o3d.geometry.PointCloud(o3d.utility.Vector3dVector(cloud)) for cloud in (source, target))

    def icp() -> None:
        other.estimate_normals()
        pipeline = o3d.pipelines.registration
        pipeline.registration_icp(own, other, VOXEL, truth, pipeline.TransformationEstimationPointToPlane())

    def command(*words: str) -> Callable[[], Any]:
        return partial(subprocess.run, [sys.executable, "-m", "malca", *words], capture_output=True, check=True)

    return {
        "register": partial(registrar.register, source, target),
        "register, prepared target": partial(registrar.register, source, prepared),
        "register, up": partial(registrar.register, source, target, up=(0, 0, 1)),
        "register, scale": partial(registrar.register, 0.37 * source, target, scale=True),
        "refine": partial(registrar.refine, source, target, truth),
        "Open3D's normals and ICP": icp,
        "register_many, 3 scans": partial(registrar.register_many, clouds),
        "prepare": partial(registrar.prepare, source),
        "describe": partial(registrar.describe, source),
        "Open3D's FPFH": partial(open3d_features, source, VOXEL),
        "distances": partial(result.distances, source),
        "Open3D's distances": partial(
            o3d.geometry.PointCloud(own).transform(truth).compute_point_cloud_distance, other
        ),
        "align": partial(result.align, source),
        "plot": partial(result.plot, folder / "a.png"),
        "report": partial(result.report, folder / "a.html"),
        "malca register": command("register", *paths[:2], "--output", str(folder / "out.ply")),
        "malca merge": command("merge", *paths, "--output", str(folder / "site.ply")),
    }


def deforming_calls(count: int) -> Calls:
    rng, registrar = np.random.default_rng(0), MaLCARegistrar.from_pretrained("nonrigid")
    source, target = (rng.normal(np.resize(cloud, (count, 3)), 0.001) for cloud in simulate_deforming_pair(7)[:2])
    result = registrar.register(source, target)
    return {
        "non-rigid register": partial(registrar.register, source, target),
        "fit_warp": partial(fit_warp, source, target, result.matches),
        "warp": partial(result.warp, source),
        "reliability": partial(result.reliability, source),
    }


def milliseconds(call: Callable[[], Any], rounds: int = 3) -> list[int]:
    seconds = []
    while len(seconds) <= rounds and sum(seconds[1:]) < 3:  # the first call warms up
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return [round(1000 * average(seconds[1:])) for average in (np.median, np.mean)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, nargs="+", default=[20_000, 1_000_000], help="about, in a cloud")
    for points in parser.parse_args().points:
        with TemporaryDirectory() as name:
            calls = rigid_calls(points, Path(name)) | deforming_calls(points)
            emit(f"{points:,} points", {label: milliseconds(call) for label, call in calls.items()})
