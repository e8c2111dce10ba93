"""How exact the finish is, and how honest the verdict.

    python benchmarks/finish.py DATA [PART ...]

DATA is as for recall.py.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import open3d as o3d
from recall import SCAN_SETS, indoor_pairs, load, random_frame, scan_pairs
from scipy.spatial import KDTree
from timing import emit

from malca import MaLCARegistrar
from malca.simulation import simulate_pair

Pair = tuple[np.ndarray, np.ndarray, np.ndarray]
_PAIRS = 5


def real_pairs(data: Path) -> Iterator[tuple[str, list[Pair]]]:
    for name in SCAN_SETS:
        pairs = list(scan_pairs(data, name))
        yield name, pairs[:: len(pairs) // _PAIRS][:_PAIRS]
    yield "3DMatch", [(load(p.source), load(p.target), p.transform) for p in indoor_pairs(data, "3DMatch", 140)]


def gap(estimate: np.ndarray, truth: np.ndarray, points: np.ndarray) -> float:
    """The root mean square distance between where the two poses put the points."""
    difference = (estimate - truth)[:3]
    return float(np.linalg.norm(points @ difference[:, :3].T + difference[:, 3]) / len(points) ** 0.5)


def best_icp_error(source: np.ndarray, target: np.ndarray) -> float:
    """Of Open3D's point-to-plane ICP on aligned clouds, with the width of Tukey's kernel that ends nearest."""
    registration, spacing = o3d.pipelines.registration, np.median(KDTree(target).query(target[:2000], 2)[0][:, 1])
    own, other = (o3d.geometry.PointCloud(o3d.utility.Vector3dVector(points)) for points in (source, target))
    other.estimate_normals(o3d.geometry.KDTreeSearchParamKNN(20))
    errors = []
    for width in (0.5, 1.5, 4):
        objective = registration.TransformationEstimationPointToPlane(registration.TukeyLoss(width * spacing))
        found = registration.registration_icp(own, other, 4 * spacing, estimation_method=objective)
        errors.append(gap(found.transformation, np.eye(4), source))
    return min(errors)


def exactness(registrar: MaLCARegistrar, data: Path) -> dict[str, Any]:
    """A real scan is dealt into two clouds, so the truth is exact. ICP starts there; malca is told nothing."""
    rng, figures = np.random.default_rng(0), {}
    for name, pairs in real_pairs(data):
        errors = []
        for _, scan, _ in pairs:
            source, target = np.array_split(rng.permutation(scan - scan.mean(0)), 2)
            frame = random_frame(rng, scan.std())
            found = registrar.register(source, target @ frame[:3, :3].T + frame[:3, 3]).transform
            errors.append((gap(found, frame, source), best_icp_error(source, target)))
        ours, theirs = np.exp(np.log(errors).mean(0))
        figures[name] = {"malca": ours, "ICP": theirs, "ratio": ours / theirs}
    return figures


def distortions(registrar: MaLCARegistrar, data: Path) -> dict[str, Any]:
    """Real pairs with the source mirrored, or 15% too large: none should succeed, and the reason should say why."""
    counts = {"mirrored": Counter(), "scale": Counter()}
    for _, pairs in real_pairs(data):
        for source, target, _ in pairs:
            for word, factors in (("mirrored", (1, 1, -1)), ("scale", 1.15)):
                result = registrar.register(source * factors, target)
                counts[word].update(pairs=1, successes=int(result.success), named=int(word in result.reason))
    return counts


def simulated(registrar: MaLCARegistrar, _: Path) -> dict[str, Any]:
    """Scenes of the kinds that repeat, slide or hide their shape. A pose is right within one voxel."""
    counts = {}
    for kind in ("row", "tunnel", "table", "floor plan", "part", "airborne"):
        count = counts[kind] = Counter()
        for seed in range(8):
            source, target, truth = simulate_pair(seed, kind, overlap=0.8)
            result = registrar.register(source, target)
            right = gap(result.transform, truth, source) < result.voxel_size
            count[f"{'right' if right else 'wrong'}, {'success' if result.success else 'refused'}"] += 1
    return counts


if __name__ == "__main__":
    parts = {part.__name__: part for part in (exactness, distortions, simulated)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)} (default: all)")
    options = parser.parse_args()
    for name in options.parts:
        emit(name, parts[name](MaLCARegistrar(), options.data))
