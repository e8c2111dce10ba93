"""Non-rigid registration of whole meshes, beside pycpd and trimesh's nricp_amberg.

    python benchmarks/whole_shapes.py [FILE ...] [--pairs N] [--methods NAME ...]

A FILE is an .npz with NAME/vertices, NAME/faces and NAME/marks for each shape; marks are rows of vertices that
correspond across the shapes. Without files, it takes simulated centaurs, a kind that training leaves out, and also
times two meshes of 50,000 vertices. The error is the distance along the target's edges from a warped mark to its
partner, in hundredths of the root of the target's area. `register` gets the source in a random frame. The peers need a
start, and get the best rigid fit to the true marks.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path

import numpy as np
import trimesh
from peers import coherent_point_drift
from scipy.sparse import csgraph, csr_array
from scipy.spatial.transform import Rotation
from timing import emit, race

from malca import MaLCARegistrar
from malca.simulation import simulate_specimens

METHODS, MARKS, WRONG_ABOVE = ("register", "pycpd", "nricp_amberg"), 250, 8.0
Marked = tuple[trimesh.Trimesh, np.ndarray]


def stored_pairs(path: Path, count: int) -> Iterator[list[Marked]]:
    arrays = np.load(path)
    names = sorted({key.partition("/")[0] for key in arrays})
    for pair in np.random.default_rng(0).permutation(list(permutations(names, 2)))[:count]:
        parts = ([arrays[f"{name}/{part}"] for part in ("vertices", "faces", "marks")] for name in pair)
        yield [(trimesh.Trimesh(vertices, faces, process=False), marks) for vertices, faces, marks in parts]


def simulated_pairs(count: int) -> Iterator[list[Marked]]:
    for seed in range(count):
        frames, faces = simulate_specimens(seed, "centaur")
        yield [(trimesh.Trimesh(vertices, faces, process=False), np.arange(len(vertices))) for vertices in frames]


def error_along_edges(mesh: trimesh.Trimesh, places: np.ndarray, partners: np.ndarray) -> float:
    edges = csr_array((mesh.edges_unique_length, mesh.edges_unique.T), (len(mesh.vertices),) * 2)
    paths = csgraph.dijkstra(edges, False, partners)[np.arange(len(places)), mesh.kdtree.query(places)[1]]
    return 100 * paths[np.isfinite(paths)].mean() / mesh.area**0.5


def run(registrar: MaLCARegistrar, method: str, pair: list[Marked], rng: np.random.Generator) -> dict[str, float]:
    (source, rows), (target, partners) = ((mesh.copy(), marks[:: max(1, len(marks) // MARKS)]) for mesh, marks in pair)
    if method == "register":
        source.vertices = source.vertices @ Rotation.random(rng=rng).as_matrix()
    else:
        marks = source.vertices[rows], target.vertices[partners]
        source.apply_transform(trimesh.registration.procrustes(*marks, reflection=False, scale=False)[0])
        unit = np.diag([*[2.3 / target.scale] * 3, 1])  # pycpd's defaults are lengths
        source, target = source.apply_transform(unit), target.apply_transform(unit)
    start, verdict = time.perf_counter(), {}
    if method == "register":
        result = registrar.register(source, target)
        moved = result.warp(np.asarray(source.vertices))
    elif method == "pycpd":
        moved = coherent_point_drift(np.asarray(source.vertices), np.asarray(target.vertices))
    else:
        moved = trimesh.registration.nricp_amberg(source, target)
    seconds, error = time.perf_counter() - start, error_along_edges(target, moved[rows], partners)
    if method == "register":
        verdict = {"success": result.success, "wrong success": result.success and error > WRONG_ABOVE}
    return {"error": error, "wrong": error > WRONG_ABOVE, **verdict, "time (s)": seconds}


def time_large_meshes(registrar: MaLCARegistrar) -> None:
    frames, faces = simulate_specimens(0, "centaur")
    meshes = [trimesh.Trimesh(vertices, faces, process=False).subdivide() for vertices in frames]
    emit(
        f"two meshes of {len(meshes[0].vertices)} vertices (ms)", race(3, register=lambda: registrar.register(*meshes))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--pairs", type=int, default=20, help="of each file")
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    options, registrar = parser.parse_args(), MaLCARegistrar.from_pretrained("nonrigid")
    registrar.register(*(mesh for mesh, _ in next(simulated_pairs(1))))  # compiles the kernels
    sets = {path.stem: stored_pairs(path, options.pairs) for path in options.files}
    for name, pairs in (sets or {"simulated centaurs": simulated_pairs(options.pairs)}).items():
        rng, scores = np.random.default_rng(0), defaultdict(list)
        for pair in pairs:
            for method in options.methods:
                scores[method].append(run(registrar, method, pair, rng))
        for method, rows in scores.items():
            means = {key: round(float(np.mean([row[key] for row in rows])), 2) for key in rows[0]}
            emit(f"{name}, {method}", {"pairs": len(rows)} | means)
    if not sets:
        time_large_meshes(registrar)
