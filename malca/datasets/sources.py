"""What a name or a folder offers for training."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from malca.datasets import fourdmatch, threedmatch
from malca.datasets.archives import read_arrays
from malca.datasets.logs import read_log, scan_path
from malca.datasets.meshes import MeshFiles
from malca.datasets.objects import MeshObjects
from malca.datasets.scans import CroppedScans, LinkedScans
from malca.io import SUFFIXES, read_transform
from malca.simulation import simulate_body_scene, simulate_scene
from malca.simulation.posed import SceneSource

_POSE_SUFFIX, _NEAREST_SCANS = ".pose.txt", 12


class TrainingData(NamedTuple):
    train: SceneSource
    validation: SceneSource  # the same, unless the data has a validation split
    description: str


def open_training_data(name: str, rigid: bool) -> TrainingData:
    """``simulated``, or a folder or file in one of the layouts of the training guide. A test split is never taken."""
    if name == "simulated":
        return _unsplit(
            simulate_scene if rigid else simulate_body_scene, f"simulated {'scenes' if rigid else 'bodies'}"
        )
    folder = Path(name)
    if folder.is_file() and folder.suffix.lower() == ".npz":
        objects = MeshObjects(folder)
        return _unsplit(objects, f"{len(objects.meshes)} rigid objects")
    if not folder.is_dir():
        raise FileNotFoundError(f"{name} is neither 'simulated', a folder nor an .npz file of objects")
    if links := threedmatch.read_training_links(folder, "train"):
        held_out = threedmatch.read_training_links(folder, "val")
        return TrainingData(
            LinkedScans(links), LinkedScans(held_out or links), f"{len(links)} pairs in the 3DMatch layout"
        )
    tests = threedmatch.has_test_split(folder) or any(fourdmatch.list_pairs(folder, n) for n in fourdmatch.BENCHMARKS)
    if tests and not fourdmatch.list_pairs(folder, "train"):
        raise ValueError(f"{folder} has a benchmark's test split, and no training split")
    data = _scans(folder) or _deforming(folder)
    if data is None:
        raise ValueError(f"{folder} holds no scans, pairs or mesh sequences")
    if rigid and isinstance(data.train, MeshFiles | fourdmatch.PairFiles):
        raise ValueError(f"{folder} holds deforming shapes, which need a non-rigid preset")
    return data


def _unsplit(source: SceneSource, description: str) -> TrainingData:
    return TrainingData(source, source, description)


def _deforming(folder: Path) -> TrainingData | None:
    files = fourdmatch.list_pairs(folder, "train") or sorted([*folder.rglob("*.npz"), *folder.rglob("*.anime")])
    if not files:
        return None
    if files[0].suffix == ".anime" or "vertices" in read_arrays(files[0]):
        return _unsplit(MeshFiles(files), f"{len(files)} mesh sequences")
    held_out = fourdmatch.list_pairs(folder, "val") or files
    return TrainingData(fourdmatch.PairFiles(files), fourdmatch.PairFiles(held_out), f"{len(files)} deforming pairs")


def _deforms(path: Path) -> bool:
    """An ``.npz`` may also be a plain scan."""
    arrays = read_arrays(path) if path.suffix.lower() == ".npz" else {}
    return "s2t_flow" in arrays or np.ndim(arrays.get("vertices", 0)) == 3


def _scans(folder: Path) -> TrainingData | None:
    if (log := folder / "gt.log").exists():
        links = [(scan_path(folder, i), scan_path(folder, j), pose) for (j, i), pose in read_log(log).items()]
        if not links:
            raise ValueError(f"{log} lists no pairs")
        return _unsplit(LinkedScans(links), f"{len(links)} pairs from gt.log")
    files = sorted(folder.iterdir())
    scans = [path for path in files if path.suffix.lower() in SUFFIXES and not path.name.endswith(_POSE_SUFFIX)]
    first = next((path for path in scans if path.suffix.lower() != ".txt"), None)
    if (first is None or _deforms(first)) and _deforming(folder):
        return None
    if len(scans) > 1 and any(path.name.endswith(_POSE_SUFFIX) for path in files):
        return _unsplit(LinkedScans(_link_by_poses(scans)), f"{len(scans)} scans with poses")
    return _unsplit(CroppedScans(scans), f"crops of {len(scans)} scans without poses") if scans else None


def _link_by_poses(scans: list[Path]) -> Iterator[tuple[Path, Path, np.ndarray]]:
    poses = np.array([read_transform(path.with_suffix(_POSE_SUFFIX)) for path in scans])
    for i, nearest in enumerate(KDTree(poses[:, :3, 3]).query(poses[:, :3, 3], min(_NEAREST_SCANS, len(scans)))[1]):
        yield from ((scans[i], scans[j], np.linalg.solve(poses[j], poses[i])) for j in nearest if j != i)
