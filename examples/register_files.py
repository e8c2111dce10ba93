"""Register two files: python register_files.py SOURCE TARGET OUTPUT. With no arguments it makes a pair to work on."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from malca import MaLCARegistrar, read_points, write_points
from malca.simulation import simulate_pair


def align(source: str | Path, target: str | Path, output: str | Path) -> None:
    cloud = read_points(source)
    result = MaLCARegistrar().register(cloud, target)
    print(result.transform, result.reason, sep="\n")
    if not result.success:
        sys.exit("no reliable alignment")
    write_points(output, result.align(cloud))


if len(sys.argv) > 1:
    align(*sys.argv[1:])
else:
    with TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("a.ply", "b.ply", "aligned.ply")]
        for path, points in zip(paths, simulate_pair()[:2], strict=False):
            write_points(path, points)
        align(*paths)
