"""3DMatch and 3DLoMatch, in Predator's or GeoTransformer's layout."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from malca.datasets.logs import read_log, scan_path
from malca.io import load_pickle

BENCHMARKS = ("3DMatch", "3DLoMatch")
_DATA = ("data/indoor", "data/3DMatch/data", "data", "indoor", ".")
_FRAGMENTS = tuple(f"{place}/test" for place in _DATA)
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
            f"{root} does not have the 3DMatch layout, or 4DMatch's: "
            f"found no {_FRAGMENTS[0]}, {_FRAGMENTS[1]} or split/4DMatch in it"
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


def has_test_split(root: Path) -> bool:
    return any(any(root.glob(f"{place}/*/cloud_bin_*")) for place in _FRAGMENTS)


def read_training_links(root: Path, split: str) -> list[tuple[Path, Path, np.ndarray]]:
    """Source, target and pose for each pair of ``train`` or ``val``. Empty if ``root`` has no such list."""
    if (path := _find_pair_list(root, f"{split}_info", split)) is None:
        return []
    pairs = _read_pair_list(path)
    for data in (root / place for place in _DATA):
        if links := [(data / p.source, data / p.target, p.pose) for p in pairs if (data / p.source).parent.is_dir()]:
            if len(links) < len(pairs):
                warnings.warn(
                    f"leaving out {len(pairs) - len(links)} pairs of {path} whose scenes are missing", stacklevel=2
                )
            return links
    raise FileNotFoundError(f"none of the scans that {path} lists is under {root / _DATA[0]} or {root / _DATA[1]}")


class _Listed(NamedTuple):
    source: Path
    target: Path
    pose: np.ndarray
    information: np.ndarray | None


def _find_pair_list(root: Path, *names: str) -> Path | None:
    return next(
        (path for place in _PAIR_LISTS for name in names if (path := root / place / f"{name}.pkl").is_file()), None
    )


def _read_pair_list(path: Path) -> list[_Listed]:
    """Predator's is a dict of lists, GeoTransformer's a list of dicts."""
    listed = load_pickle(path)
    try:
        if isinstance(listed, dict):
            columns = [listed[key] for key in ("src", "tgt", "rot", "trans")]
            rows = list(zip(*columns, listed.get("gt_cov", [None] * len(listed["src"])), strict=True))
        else:
            rows = [(*(pair[key] for key in ("pcd1", "pcd0", "rotation", "translation")), None) for pair in listed]
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a pair list of Predator or GeoTransformer: {error!r}") from error
    return [
        _Listed(
            Path(source), Path(target), np.vstack([np.column_stack([rotation, np.ravel(shift)]), [0, 0, 0, 1]]), more
        )
        for source, target, rotation, shift, more in rows
    ]


def _from_pair_list(root: Path, benchmark: str) -> list[tuple]:
    path, records = _find_pair_list(root, benchmark), []
    for source, target, pose, information in _read_pair_list(path) if path else ():
        if information is None:
            raise ValueError(
                f"{path} has no information matrices, which recall needs; "
                f"add {_TRUTHS[0]}/{benchmark}/<scene>/gt.log and gt.info"
            )
        numbers = (int(name.stem.rpartition("_")[2]) for name in (source, target))
        records.append((source.parent.name, *numbers, pose, np.asarray(information)))
    return records
