"""Carry a template's landmarks to every specimen in a folder.

    python carry_landmarks.py TEMPLATE LANDMARKS SPECIMENS OUT

LANDMARKS has a row of x, y and z for each. OUT gets a CSV file for each specimen, with each landmark's reliability.
Without arguments, it makes up a few specimens.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from malca import MaLCARegistrar, PointCloud, read_points, write_points
from malca.simulation import simulate_specimens


def carry(template: Path, landmarks: Path, specimens: Path, out: Path) -> None:
    registrar = MaLCARegistrar.from_pretrained("nonrigid")
    prepared, marks = registrar.prepare(template), read_points(landmarks).points
    out.mkdir(exist_ok=True)
    for path in sorted(specimens.iterdir()):
        result = registrar.register(prepared, path)
        print(f"{path.name}: {'' if result.success else 'FAILED, '}{result.reason}")
        if result.success:
            table = np.column_stack([result.warp(marks), result.reliability(marks)])
            np.savetxt(out / f"{path.name}.csv", table, delimiter=",", header="x,y,z,reliability", comments="")


def demonstrate(folder: Path) -> None:
    (template, *others), faces = simulate_specimens(kind="quadruped", count=3, postures=0)
    (folder / "specimens").mkdir()
    write_points(folder / "template.ply", PointCloud(template, faces=faces))
    np.savetxt(folder / "landmarks.txt", template[::500])
    for number, vertices in enumerate(others):
        write_points(folder / "specimens" / f"{number}.ply", PointCloud(vertices, faces=faces))
    carry(folder / "template.ply", folder / "landmarks.txt", folder / "specimens", folder / "out")
    for number, vertices in enumerate(others):
        carried = np.loadtxt(folder / "out" / f"{number}.ply.csv", delimiter=",", skiprows=1)[:, :3]
        error = np.linalg.norm(carried - vertices[::500], axis=1).mean()
        print(f"specimen {number}: mean error {100 * error:.1f} cm")
        assert error < 0.05


if __name__ == "__main__":
    if len(sys.argv) == 5:
        carry(*map(Path, sys.argv[1:]))
    else:
        with TemporaryDirectory() as temporary:
            demonstrate(Path(temporary))
