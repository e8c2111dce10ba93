"""The Redwood layout: numbered scans, their true poses (``gt.log``) and information matrices (``gt.info``)."""

from pathlib import Path

import numpy as np

from malca.io import SUFFIXES


def read_log(path: Path, side: int = 4) -> dict[tuple[int, int], np.ndarray]:
    """Maps (target, source) numbers to ``side`` x ``side`` matrices, in the file's order."""
    try:
        records = np.array(path.read_text(encoding="utf-8-sig").split(), dtype=float).reshape(-1, 3 + side**2)
    except ValueError as error:
        raise ValueError(
            f"{path} is not a list of 'i j n' lines, each followed by a {side}x{side} matrix: {error}"
        ) from error
    return {(int(record[0]), int(record[1])): record[3:].reshape(side, side) for record in records}


def scan_path(folder: Path, number: int) -> Path:
    for path in sorted(folder.glob(f"cloud_bin_{number}.*")):
        if path.stem == f"cloud_bin_{number}" and path.suffix.lower() in SUFFIXES:
            return path
    raise FileNotFoundError(f"{folder} has no point file named cloud_bin_{number}")
