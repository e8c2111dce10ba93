"""What the MCA layers and the rematcher add to the whole non-rigid pipeline, and whether `reliability` is calibrated.

    python benchmarks/deforming_stages.py FOLDER [--every N] [--model MODEL] [--variants NAME ...]

FOLDER has the 4DMatch layout. A stage is switched off without training again; the network has seen a tenth of its
steps without the MCA layers.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from timing import emit
from torch import nn

from malca import MaLCARegistrar
from malca.datasets.fourdmatch import BENCHMARKS, list_pairs, read_pair
from malca.evaluation.deforming import score_deforming_pair, summarize_deforming
from malca.nonrigid.verdict import RIGHT_WITHIN

VARIANTS, BINS = ("whole", "no MCA", "no rematcher"), (0.1, 0.3, 0.5, 0.7, 0.9)


def variant_of(model: str, name: str) -> MaLCARegistrar:
    registrar = MaLCARegistrar.from_pretrained(model)
    if name == "no MCA":
        registrar.network.layers = nn.ModuleList()
    if name == "no rematcher":
        registrar.rematcher.neighbors = ()
    return registrar


def calibration(chances: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    bins = np.digitize(chances, BINS)
    columns = {"share of points": np.ones(len(bins)), "reliability": chances, "right": right}
    sums = {name: np.bincount(bins, values) for name, values in columns.items()}
    counts = sums["share of points"]
    return [
        {name: round(float(own[k] / (len(bins) if own is counts else counts[k])), 2) for name, own in sums.items()}
        for k in np.flatnonzero(counts)
    ]


def measure(registrar: MaLCARegistrar, variant: str, folder: Path, every: int) -> None:
    scores, chances, right = defaultdict(list), [], []
    for benchmark in BENCHMARKS:
        for path in list_pairs(folder, benchmark)[::every]:
            pair, start = read_pair(path), time.perf_counter()
            result = registrar.register(*pair.clouds)
            score = score_deforming_pair(pair, result, time.perf_counter() - start)
            points, truth = pair.clouds[0][::10], pair.truth[::10]
            errors = np.linalg.norm(result.warp(points) - truth, axis=1) / result.voxel_size
            score["right"] = 100.0 * (errors.mean() < RIGHT_WITHIN)
            score["wrong success"] = 100.0 * (result.success and not score["right"])
            scores[benchmark].append(score)
            scores[f"{benchmark} {path.parent.name}"].append(score)
            chances.append(result.reliability(points))
            right.append(errors < RIGHT_WITHIN)
    for name, rows in scores.items():
        means = summarize_deforming(rows)["over pairs"]
        emit(f"{variant}, {name}", {key: round(value, 3 if "EPE" in key else 1) for key, value in means.items()})
    emit(f"{variant}, calibration", calibration(np.concatenate(chances), np.concatenate(right)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth pair")
    parser.add_argument("--model", default="nonrigid")
    parser.add_argument("--variants", nargs="+", default=VARIANTS, choices=VARIANTS)
    options = parser.parse_args()
    for variant in options.variants:
        measure(variant_of(options.model, variant), variant, options.folder, options.every)
