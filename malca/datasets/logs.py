"""The Redwood text files that hold 3DMatch's true poses (``gt.log``) and information matrices (``gt.info``)."""

from pathlib import Path

import numpy as np


def read_log(path: Path, side: int = 4) -> dict[tuple[int, int], np.ndarray]:
    """Maps (target, source) numbers to ``side`` x ``side`` matrices, in the file's order."""
    try:
        records = np.array(path.read_text(encoding="utf-8-sig").split(), dtype=float).reshape(-1, 3 + side**2)
    except ValueError as error:
        raise ValueError(
            f"{path} is not a list of 'i j n' lines, each followed by a {side}x{side} matrix: {error}"
        ) from error
    return {(int(record[0]), int(record[1])): record[3:].reshape(side, side) for record in records}
