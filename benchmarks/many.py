"""Many scans into one frame: recall, loops, time beside Open3D's multiway pipeline, growth and memory; and maps.

    python benchmarks/many.py DATA [recall sensors loop peer growth memory maps]

DATA is as for recall.py. Open3D is told the voxel size; malca is told nothing.
"""

import argparse
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
from peers import open3d_features, open3d_global
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from timing import emit, in_new_process, megabytes

from malca import MaLCARegistrar, PointCloud, read_points, write_points
from malca.cli import main as command
from malca.datasets.logs import read_log
from malca.datasets.threedmatch import BENCHMARKS, read_benchmark
from malca.evaluation.many import evaluate_many, score_site
from malca.simulation.sites import simulate_map, simulate_site

LIMITS = {"office-laser": 0.5, "nclt-lidar": 2.0, "campus-lidar": 2.0, "bunny-object": 0.008}  # RMS, in metres


def distance(pose: np.ndarray, other: np.ndarray, points: np.ndarray) -> float:
    return float(np.sqrt(np.square(points @ (pose - other)[:3, :3].T + (pose - other)[:3, 3]).sum(1).mean()))


def scans_in(folder: Path) -> dict[int, Path]:
    return dict(sorted((int(path.stem.rpartition("_")[2]), path) for path in folder.glob("cloud_bin_*")))


def recall(registrar: MaLCARegistrar, options: argparse.Namespace) -> None:
    emit(
        "indoors",
        evaluate_many(registrar, {name: read_benchmark(options.data / "3dmatch", name) for name in BENCHMARKS}),
    )


def sensors(registrar: MaLCARegistrar, options: argparse.Namespace) -> None:
    for name, limit in LIMITS.items():
        paths = scans_in(options.data / "scans" / name)
        order = np.random.default_rng(0).permutation(list(paths)).tolist()
        result, excesses = registrar.register_many([paths[number] for number in order]), []
        for (target, source), truth in read_log(options.data / "scans" / name / "gt.log").items():
            s, t = order.index(source), order.index(target)
            error = distance(
                np.linalg.solve(result.poses[t], result.poses[s]), truth, read_points(paths[source]).points
            )
            excesses.append(error / limit if result.groups[s] == result.groups[t] else np.nan)
        recalled, misjoined = 100 * np.mean(np.less_equal(excesses, 1)), int(np.greater(excesses, 5).sum())
        emit(name, {"recall": round(recalled, 1), "misjoined": misjoined, "groups": int(result.groups.max()) + 1})


def loop(registrar: MaLCARegistrar, options: argparse.Namespace) -> None:
    """How far the first scan ends from itself when carried round the links as they were measured."""
    clouds = [read_points(path).points for path in scans_in(options.data / "scans/office-laser").values()]
    steps = {(link.source, link.target): link.transform for link in registrar.register_many(clouds).links}
    steps |= {ends[::-1]: np.linalg.inv(pose) for ends, pose in steps.items()}
    own = peer = np.eye(4)
    for source in range(len(clouds)):
        step = steps[source, target := (source + 1) % len(clouds)]
        own, peer = step @ own, open3d_icp(clouds[source], clouds[target], step) @ peer
    emit(
        "misclosure, mm",
        {
            "malca": 1000 * distance(own, np.eye(4), clouds[0]),
            "Open3D's ICP": 1000 * distance(peer, np.eye(4), clouds[0]),
        },
    )


def open3d_icp(source: np.ndarray, target: np.ndarray, start: np.ndarray, reach: float = 0.05) -> np.ndarray:
    """Point to plane, on every point."""
    import open3d

    pipeline = open3d.pipelines.registration
    own, other = (open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)) for points in (source, target))
    other.estimate_normals()
    return pipeline.registration_icp(
        own, other, reach, start, pipeline.TransformationEstimationPointToPlane()
    ).transformation


def open3d_multiway(clouds: list[np.ndarray], voxel: float) -> np.ndarray:
    """As its reconstruction system: FPFH and RANSAC on every pair, ICP, then the pose graph of those that overlap.

    With no order to follow, the graph starts from the tree of the best links. Returns the poses.
    """
    import open3d

    pipeline, described = open3d.pipelines.registration, [open3d_features(cloud, voxel) for cloud in clouds]
    links, costs = {}, np.zeros((len(clouds),) * 2)
    for source, target in combinations(range(len(clouds)), 2):
        found = open3d_global(described[source], described[target], voxel)
        costs[source, target], links[source, target] = 2 - found.fitness, found.transformation.copy()
    order, parents = breadth_first_order(minimum_spanning_tree(costs), 0, directed=False)
    poses, graph = np.tile(np.eye(4), (len(clouds), 1, 1)), pipeline.PoseGraph()
    for scan, parent in zip(order[1:], parents[order[1:]], strict=True):
        poses[scan] = poses[parent] @ (links[scan, parent] if scan < parent else np.linalg.inv(links[parent, scan]))
    graph.nodes.extend([pipeline.PoseGraphNode(pose) for pose in poses])
    for (source, target), pose in links.items():
        if (in_tree := source == parents[target] or target == parents[source]) or 2 - costs[source, target] > 0.3:
            pair = described[source][0], described[target][0]
            information = pipeline.get_information_matrix_from_point_clouds(*pair, 1.4 * voxel, pose)
            graph.edges.append(pipeline.PoseGraphEdge(source, target, pose, information, uncertain=not in_tree))
    pipeline.global_optimization(
        graph, pipeline.GlobalOptimizationLevenbergMarquardt(), pipeline.GlobalOptimizationConvergenceCriteria(),
        pipeline.GlobalOptimizationOption(1.4 * voxel, 0.25, 5.0, 0),
    )  # fmt: skip
    return np.stack([node.pose for node in graph.nodes])


def peer(registrar: MaLCARegistrar, options: argparse.Namespace) -> None:
    """On the scene with the fewest scans, which suits a pipeline that tries every pair."""
    pairs = [pair for pair in read_benchmark(options.data / "3dmatch", "3DMatch") if not pair.consecutive]
    folder = min(sorted({pair.source.parent for pair in pairs}), key=lambda folder: len(scans_in(folder)))
    paths, pairs = list(scans_in(folder).values()), [pair for pair in pairs if pair.source.parent == folder]
    clouds = [read_points(path).points for path in paths]
    for name, method in {
        "malca": lambda: ((result := registrar.register_many(clouds)).poses, result.groups),
        "Open3D": lambda: (open3d_multiway(clouds, 0.05), np.zeros(len(clouds))),
    }.items():
        start, cpu = time.perf_counter(), time.process_time()
        placed = method()
        seconds = {
            "s a scan": (time.perf_counter() - start) / len(clouds),
            "CPU s a scan": (time.process_time() - cpu) / len(clouds),
        }
        emit(f"{name} on {folder.name}", score_site(*placed, paths, pairs) | seconds)


def growth(registrar: MaLCARegistrar, options: argparse.Namespace) -> None:
    for count in options.counts:
        scans = simulate_site(0, count)
        scans = [scans[k] for k in np.random.default_rng(0).permutation(count)]
        start, cpu = time.perf_counter(), time.process_time()
        result = registrar.register_many([scan.points for scan in scans])
        seconds = {
            "s a scan": (time.perf_counter() - start) / count,
            "CPU s a scan": (time.process_time() - cpu) / count,
        }
        firsts = [scans[result.groups.tolist().index(group)] for group in result.groups]
        errors = [
            distance(pose, scan.transform_to(first), scan.points)
            for pose, scan, first in zip(result.poses, scans, firsts, strict=True)
        ]
        emit(
            f"{count} simulated scans",
            seconds | {"groups": int(result.groups.max()) + 1, "worst error, mm": 1000 * max(errors)},
        )


def merge_folder(folder: Path) -> dict[str, float]:
    start = time.perf_counter()
    code = command(["merge", str(folder / "scans"), "--output", str(folder / "site.laz")])
    return {"exit code": code, "s": round(time.perf_counter() - start), "peak MB": round(megabytes("VmHWM"))}


def memory(_: MaLCARegistrar, options: argparse.Namespace) -> None:
    """Simulated scans, each point repeated with 2 mm of noise. Needs about 45 bytes of temporary disk a point."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "scans").mkdir()
        for number, scan in enumerate(simulate_site(0, options.scans, rings=200)):
            points = np.resize(scan.points.astype("f4"), (options.points, 3))
            points += 0.002 * rng.standard_normal(points.shape, "f4")
            write_points(
                Path(folder) / f"scans/{number}.ply",
                PointCloud(points, fields={"intensity": np.ones(len(points), "u2")}),
            )
        emit(f"{options.scans} scans of {options.points:,} points", in_new_process(merge_folder, Path(folder)))


def locate_scans(side: int) -> dict[str, float]:
    registrar, (points, scans) = MaLCARegistrar(), simulate_map(0, side, 20)
    start, prepared, figures = time.perf_counter(), registrar.prepare(points), {"points": len(points)}
    del points
    registrar.register(scans[0].points, prepared)
    figures["s to prepare and encode"], found, wrong, seconds, areas = time.perf_counter() - start, 0, 0, [], []
    for scan in scans:
        start = time.perf_counter()
        result = registrar.register(scan.points, prepared)
        seconds.append(time.perf_counter() - start)
        areas.append((prepared.own_size / result.voxel_size) ** 2)
        right = distance(result.transform, scan.pose, scan.points) < 0.05
        found, wrong = found + (result.success and right), wrong + (result.success and not right)
    strangers = sum(registrar.register(scan.points, prepared).success for scan in simulate_site(1, 4))
    return figures | {
        "times a scan's area": float(np.median(areas)), "found of 20": found, "wrong": wrong,
        "of 4 strangers, placed": strangers, "s a scan": float(np.median(seconds)), "peak MB": megabytes("VmHWM"),
    }  # fmt: skip


def maps(_: MaLCARegistrar, options: argparse.Namespace) -> None:
    emit("a scan in a map", in_new_process(locate_scans, options.side))


def main() -> None:
    parts = {part.__name__: part for part in (recall, sensors, loop, peer, growth, memory, maps)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--counts", type=int, nargs="+", default=[50, 500], help="of scans, for growth")
    parser.add_argument("--scans", type=int, default=50, help="for memory")
    parser.add_argument("--points", type=int, default=10**7, help="of each scan, for memory")
    parser.add_argument("--side", type=int, default=65, help="of the map, in bays of 3 m")
    options, registrar = parser.parse_args(), MaLCARegistrar()
    registrar.register_many([scan.points for scan in simulate_site(0, 3)])  # loads the kernels
    for name in options.parts:
        parts[name](registrar, options)


if __name__ == "__main__":
    main()
