"""The 3DMatch and 3DLoMatch test sets, in Predator's or GeoTransformer's layout."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from malca.datasets.folder import scan_path
from malca.datasets.logs import read_log
from malca.io import load_pickle

BENCHMARKS = ("3DMatch", "3DLoMatch")
_FRAGMENTS = ("data/indoor/test", "data/3DMatch/data/test", "data/test", "indoor/test", "test")
_TRUTHS = ("configs/benchmarks", "data/3DMatch/metadata/benchmarks", "metadata/benchmarks", "benchmarks")
_PAIR_LISTS = ("configs/indoor", "configs/3dmatch", "data/3DMatch/metadata", "metadata", ".")


class BenchmarkPair(NamedTuple):
    scene: str
    source: Path
    target: Path
    consecutive: bool
    transform: np.ndarray  # 4x4, source to target
    information: np.ndarray  # 6x6


def read_benchmark(root: Path, benchmark: str) -> list[BenchmarkPair]:
    """The pairs from ``gt.log`` and ``gt.info``, or else from a pickled pair list. Empty if ``root`` has neither."""
    fragments = next((root / place for place in _FRAGMENTS if (root / place).is_dir()), None)
    if fragments is None:
        raise FileNotFoundError(
            f"{root} does not have the 3DMatch layout: found no {_FRAGMENTS[0]} or {_FRAGMENTS[1]} in it"
        )
    records = _from_logs(root, benchmark) or _from_pair_list(root, benchmark)
    if absent := {scene for scene, *_ in records if not (fragments / scene).is_dir()}:
        warnings.warn(
            f"{benchmark}: leaving out scenes that are not in {fragments}: {', '.join(sorted(absent))}", stacklevel=2
        )
    return [
        BenchmarkPair(
            scene,
            scan_path(fragments / scene, source),
            scan_path(fragments / scene, target),
            abs(source - target) <= 1,
            *truth,
        )
        for scene, source, target, *truth in records
        if scene not in absent
    ]


def _from_logs(root: Path, benchmark: str) -> list[tuple]:
    records = []
    for log in next(filter(None, (sorted(root.glob(f"{place}/{benchmark}/*/gt.log")) for place in _TRUTHS)), []):
        information = read_log(log.with_suffix(".info"), 6)
        for (target, source), pose in read_log(log).items():
            if (target, source) not in information:
                raise ValueError(f"{log.with_suffix('.info')} has no record for the pair {target} {source}")
            records.append((log.parent.name, source, target, pose, information[target, source]))
    return records


def _from_pair_list(root: Path, benchmark: str) -> list[tuple]:
    path = next((path for place in _PAIR_LISTS if (path := root / place / f"{benchmark}.pkl").is_file()), None)
    if path is None:
        return []
    listed = load_pickle(path)
    if not isinstance(listed, dict) or "gt_cov" not in listed:
        raise ValueError(
            f"{path} has no information matrices, which recall needs; add {_TRUTHS[0]}/{benchmark}/<scene>/gt.log and gt.info"
        )
    records = []
    for source, target, rotation, shift, information in zip(
        *(listed[key] for key in ("src", "tgt", "rot", "trans", "gt_cov")), strict=True
    ):
        pose = np.block([[rotation, np.reshape(shift, (3, 1))], [np.array([[0, 0, 0, 1]])]])
        numbers = (int(Path(name).stem.rpartition("_")[2]) for name in (source, target))
        records.append((Path(source).parent.name, *numbers, pose, np.asarray(information)))
    return records
