import os
from pathlib import Path

import numpy as np
import pytest

from malca.io import PointCloud


@pytest.fixture
def samples():
    folder = os.environ.get("MALCA_SAMPLE_FILES")
    if not folder:
        pytest.skip("MALCA_SAMPLE_FILES does not name the folder of real sample files")
    return Path(folder)


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def survey():
    """Map coordinates, which float32 cannot hold, with normals and the usual fields."""
    rng = np.random.default_rng(0)
    normals = rng.normal(size=(40, 3))
    fields = {name: rng.integers(0, 256, 40, np.uint8) for name in ("red", "green", "blue")}
    fields |= {"intensity": rng.integers(0, 5000, 40, np.uint16), "classification": rng.integers(0, 20, 40, np.uint8)}
    return PointCloud(
        rng.uniform(0, 50, (40, 3)) + np.array([500_000, 5_400_000, 300]),
        normals / np.linalg.norm(normals, axis=1, keepdims=True),
        fields=fields | {"curvature": rng.random(40)},
    )


@pytest.fixture
def quarter_turn():
    """Takes (x, y, z) to (10 - y, 20 + x, 30 + z)."""
    return np.array([[0.0, -1, 0, 10], [1, 0, 0, 20], [0, 0, 1, 30], [0, 0, 0, 1]])
