"""From what the caller names to one sample for each scan. No whole cloud is kept, or sent to a worker."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from malca.io import SUFFIXES, PointCloud, count_scans, read_points, read_scan
from malca.multiway.stations import Model, sample_scan
from malca.multiway.workers import Workers
from malca.scans.prepared import PreparedScan

_READ_AT_ONCE = 2  # whole clouds in this process's memory


class ScanFile(NamedTuple):
    path: Path
    number: int | None = None  # among the file's scans; None for all that it holds
    columns: int | None = None  # floats per point of a .bin file

    def __str__(self) -> str:
        return str(self.path) if self.number is None else f"{self.path}, scan {self.number}"

    def read(self) -> PointCloud:
        if self.number is not None:
            return read_scan(self.path, self.number)
        return read_points(self.path, columns=self.columns if self.path.suffix.lower() == ".bin" else None)


def list_scans(paths: Iterable[str | os.PathLike[str]], columns: int | None = None) -> list[ScanFile]:
    """Every scan of these files, and of the point files in these folders, in the order of their names and numbers."""
    scans = []
    for given in map(Path, paths):
        for path in _point_files(given) if given.is_dir() else [given]:
            count = count_scans(path)
            scans += [ScanFile(path, None if count == 1 else number, columns) for number in range(max(count, 1))]
    return scans


def _point_files(folder: Path) -> list[Path]:
    paths = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")]
    if not (paths := [path for path in paths if not path.is_dir()]):
        raise ValueError(f"{folder} holds no point files")
    # scan2 before scan10
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name))


def sample_scans(scans: Any, model: Model, workers: Workers) -> tuple[list[PreparedScan], list[str]]:
    """The samples and the names. Every file that cannot be used is named in one error."""
    if isinstance(scans, str | os.PathLike):
        scans = list_scans([scans])
    elif not isinstance(scans, Iterable) or getattr(scans, "ndim", None) == 2:
        raise TypeError(
            "scans must be a list of clouds or paths, or the path of a folder or of a file with several scans"
        )
    samples: dict[int, PreparedScan] = {}
    files: dict[int, ScanFile] = {}
    for index, scan in enumerate(scans):
        if isinstance(scan, ScanFile):
            files[index] = scan
        elif isinstance(scan, str | os.PathLike):
            count_scans(scan)  # a missing or foreign file is refused before the others are read
            files[index] = ScanFile(Path(scan))
        else:
            samples[index] = workers.call_here(sample_scan, scan, f"scan {index}")
    results = workers.map(_sample_file, [(file,) for file in files.values()], "reading", at_once=_READ_AT_ONCE)
    if errors := [result for result in results if isinstance(result, Exception)]:
        raise (
            errors[0]
            if len(errors) == 1
            else ValueError(f"{len(errors)} scans cannot be used: {'; '.join(map(str, errors))}")
        )
    samples |= {index: result for index, result in zip(files, results, strict=True) if isinstance(result, PreparedScan)}
    if not samples:
        raise ValueError("there are no scans to register")
    return [samples[k] for k in range(len(samples))], [str(files.get(k, f"scan {k}")) for k in range(len(samples))]


def _sample_file(model: Model, file: ScanFile) -> PreparedScan | Exception:
    try:
        return sample_scan(model, file.read(), str(file))
    except (OSError, ValueError) as error:
        return error.with_traceback(None)  # whose frames would hold the cloud
