"""Recall, exactness and the honesty of the success flag, with no option set.

    python benchmarks/recall.py DATA [PART ...] [--every N]

DATA holds ``3dmatch/`` in Predator's layout and ``scans/<set>/`` with ``cloud_bin_K.npy`` and ``gt.log``.
"""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peers import gicp
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from malca import MaLCARegistrar, read_points
from malca.datasets.logs import read_log, scan_path
from malca.datasets.threedmatch import BENCHMARKS, BenchmarkPair, read_benchmark
from malca.evaluation.metrics import RECALL_DISTANCE, benchmark_error, rotation_error, translation_error
from malca.evaluation.protocols import score_pair, summarize

# A pose is right within these degrees, and this shift of the source's centroid.
SCAN_SETS = {"office-laser": (2, 0.2), "nclt-lidar": (5, 2.0), "bunny-object": (5, 0.008)}


def random_frame(rng: np.random.Generator, spread: float) -> np.ndarray:
    frame = np.eye(4)
    frame[:3, :3], frame[:3, 3] = Rotation.random(rng=rng).as_matrix(), rng.normal(0, spread, 3)
    return frame


def load(path: Path, frame: np.ndarray | None = None) -> np.ndarray:
    cloud = read_points(path)
    return (cloud if frame is None else cloud.transformed(frame)).points


def indoor_pairs(data: Path, benchmark: str, every: int) -> list[BenchmarkPair]:
    return [pair for pair in read_benchmark(data / "3dmatch", benchmark) if not pair.consecutive][::every]


def scan_pairs(data: Path, name: str, spread: float = 0.0) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Source, target and true pose. The source is turned at random, or the identity would pass some pairs."""
    rng, folder = np.random.default_rng(0), data / "scans" / name
    for (j, i), truth in read_log(folder / "gt.log").items():
        size = spread * load(scan_path(folder, i)).std(0).max()
        own, other = random_frame(rng, size), random_frame(rng, size) if spread else np.eye(4)
        yield load(scan_path(folder, i), own), load(scan_path(folder, j), other), other @ truth @ np.linalg.inv(own)


def flag_figures(right: list[bool], results: list[tuple[bool, float]]) -> dict[str, Any]:
    hit, (success, confidence) = np.array(right), map(np.array, zip(*results, strict=True))
    bins = np.digitize(confidence, [0.1, 0.5, 0.7, 0.9, 0.99])
    return {
        "success is right": 100 * hit[success].mean(),
        "right poses given success": 100 * success[hit].mean(),
        "pairs, confidence, right": [
            [int((bins == b).sum()), confidence[bins == b].mean(), hit[bins == b].mean()] for b in np.unique(bins)
        ],
    }


def indoor(registrar: MaLCARegistrar, data: Path, every: int) -> dict[str, Any]:
    figures, right, results = {}, [], []
    for benchmark in BENCHMARKS:
        scores = []
        for pair in tqdm(indoor_pairs(data, benchmark, every), desc=benchmark, disable=None):
            clouds, start = (load(pair.source), load(pair.target)), time.perf_counter()
            result = registrar.register(*clouds)
            scores.append(score_pair(pair, result, time.perf_counter() - start))
            results.append((result.success, result.confidence))
        growth = [score.ir * score.matches / max(1, score.ir_before * score.matches_before) for score in scores]
        figures[benchmark] = summarize(scores) | {"right matches after over before, median": np.median(growth)}
        right += [score.registered for score in scores]
    return figures | {"flag": flag_figures(right, results)}


def frames(registrar: MaLCARegistrar, data: Path, every: int) -> dict[str, Any]:
    """Each scan is turned at random and shifted by 3 m an axis (standard deviation)."""
    rng, figures, right, results = np.random.default_rng(0), {}, [], []
    for benchmark in BENCHMARKS:
        scenes: dict[str, list[bool]] = {}
        for pair in tqdm(indoor_pairs(data, benchmark, every), desc=benchmark, disable=None):
            own, other = random_frame(rng, 3), random_frame(rng, 3)
            result = registrar.register(load(pair.source, own), load(pair.target, other))
            results.append((result.success, result.confidence))
            estimate = np.linalg.solve(other, result.transform @ own)
            right.append(benchmark_error(estimate, pair.transform, pair.information) <= RECALL_DISTANCE)
            scenes.setdefault(pair.scene, []).append(right[-1])
        figures[f"{benchmark} RR, mean of scenes"] = 100 * np.mean([np.mean(hits) for hits in scenes.values()])
    return figures | {"flag": flag_figures(right, results)}


def strangers(registrar: MaLCARegistrar, data: Path, every: int) -> dict[str, Any]:
    """400 pairs of scans from different scenes."""
    rng, pairs, accepted = np.random.default_rng(0), indoor_pairs(data, "3DMatch", 1), []
    scenes = [
        sorted({pair.source for pair in pairs if pair.scene == scene})
        for scene in sorted({pair.scene for pair in pairs})
    ]
    for _ in tqdm(range(400 // every), desc="strangers", disable=None):
        paths = (scenes[k][rng.integers(len(scenes[k]))] for k in rng.permutation(len(scenes))[:2])
        accepted.append(registrar.register(*map(load, paths)).success)
    return {"pairs": len(accepted), "given success": 100 * np.mean(accepted)}


def sensors(registrar: MaLCARegistrar, data: Path, every: int) -> dict[str, Any]:
    figures = {}
    for name, (degrees, shift) in SCAN_SETS.items():
        for label, spread in ((name, 0), (f"{name}, random frames", 3)):
            rows = []
            for source, target, truth in list(scan_pairs(data, name, spread))[::every]:
                result = registrar.register(source, target)
                errors = (
                    rotation_error(result.transform, truth),
                    translation_error(result.transform, truth, source.mean(0)),
                )
                rows.append((errors[0] < degrees and errors[1] < shift, result.success, *errors))
            right, success, *errors = np.array(rows).T
            figures[label] = {
                "pairs": len(rows), "right": right.sum(), "right with success": right @ success,
                "wrong with success": (1 - right) @ success,
                "median degrees": np.median(errors[0]), "median shift": np.median(errors[1]),
            }  # fmt: skip
    return figures


def vertical(registrar: MaLCARegistrar, data: Path, every: int) -> dict[str, Any]:
    """What ``up`` gains. The target's vertical is its y axis, and the source's is a degree off the true one."""
    rng, runs = np.random.default_rng(0), {"without up": [], "with up": []}
    for pair in indoor_pairs(data, "3DLoMatch", every):
        clouds, tilt = (load(pair.source), load(pair.target)), Rotation.from_rotvec(rng.normal(0, 0.01, 3))
        for name, up in zip(runs, (None, [tilt.apply(pair.transform[1, :3]), (0, 1, 0)]), strict=True):
            start = time.perf_counter()
            result = registrar.register(*clouds, up=up)
            right = benchmark_error(result.transform, pair.transform, pair.information) <= RECALL_DISTANCE
            runs[name].append((100 * right, 100 * result.success, 1000 * (time.perf_counter() - start)))
    return {
        name: dict(zip(("right", "success", "mean ms"), np.mean(run, 0), strict=True)) for name, run in runs.items()
    }


def gicp_from_truth(_: MaLCARegistrar, data: Path, every: int) -> dict[str, Any]:
    """The errors of small_gicp's GICP at 5 cm on 3DMatch, started at the true pose; means of scene medians."""
    scenes: dict[str, list[tuple[float, float]]] = {}
    for pair in indoor_pairs(data, "3DMatch", every):
        pose = gicp(load(pair.source), load(pair.target), 0.05, pair.transform)
        if benchmark_error(pose, pair.transform, pair.information) <= RECALL_DISTANCE:
            errors = rotation_error(pose, pair.transform), 100 * translation_error(pose, pair.transform)
            scenes.setdefault(pair.scene, []).append(errors)
    means = np.mean([np.median(errors, 0) for errors in scenes.values()], 0)
    return dict(zip(("RRE (deg)", "RTE (cm)"), means, strict=True))


PARTS = {part.__name__: part for part in (indoor, frames, strangers, sensors, vertical, gicp_from_truth)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--every", type=int, default=1, help="take every Nth pair")
    parser.add_argument("--model", default="rigid")
    parser.add_argument("--without", choices=["mca", "rematching"], help="leave a stage out")
    options = parser.parse_args()
    registrar = MaLCARegistrar.from_pretrained(options.model)
    if options.without == "mca":
        registrar.network.layers = torch.nn.ModuleList()
    if options.without == "rematching":
        registrar.rematcher.neighbors = ()
    for part in options.parts:
        print(json.dumps({part: PARTS[part](registrar, options.data, options.every)}), flush=True)


if __name__ == "__main__":
    main()
