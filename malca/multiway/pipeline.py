"""The pipeline for many scans."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from malca.config import Config
from malca.multiway.joining import Joiner
from malca.multiway.layout import Layout
from malca.multiway.outcome import report_site
from malca.multiway.pairing import Planner, affinity_of
from malca.multiway.proposals import search_pair
from malca.multiway.refinement import refine_layout
from malca.multiway.result import SiteRegistration
from malca.multiway.sources import sample_scans
from malca.multiway.stations import Model, Station, encode_scan, settle_viewpoints, shift, site_voxel_size
from malca.multiway.workers import Workers
from malca.scans.inputs import as_directions, as_pose

_PASSES = 2  # the doubtful joins of one may give a group its home in the next


def register_site(
    model: Model, scans: Any, initial: Any, up: Any, executor: Executor | None, progress: bool
) -> SiteRegistration:
    config, workers = model.pipeline.config, Workers(model, executor, progress)
    samples, names = sample_scans(scans, model, workers)
    initial, up = _as_poses(initial, len(samples)), as_directions(up, len(samples))
    size = site_voxel_size(samples)
    if up is None and all(sample.is_2d for sample in samples):  # a 2D scan that is turned over is a mirror image
        up = as_directions((0, 0, 1), len(samples))
    tasks = [(sample, size, None if up is None else up[k]) for k, sample in enumerate(samples)]
    stations = workers.map(encode_scan, tasks, "encoding")
    del samples, tasks
    settle_viewpoints(stations)

    joiner = join_stations(stations, initial, workers, config)
    links = refine_layout(joiner.layout, joiner.layout.agreeing(joiner.proposals), workers, config.multiway)
    return report_site(joiner, *links, names, up)


def join_stations(stations: list[Station], initial: np.ndarray | None, workers: Workers, config: Config) -> Joiner:
    """Search pairs in rounds, each chosen by what the earlier ones left open. Doubtful joins wait for the end."""
    if initial is not None:
        initial = initial @ np.stack([shift(station.center) for station in stations])
    joiner = Joiner(Layout(stations), config.multiway)
    planner = Planner(joiner, affinity_of(joiner.layout, initial, config.verdict.suspect_size_ratio), initial, workers)
    for _ in range(_PASSES):
        while requests := planner.next_round():
            tasks = [(stations[request.source], stations[request.target], request) for request in requests]
            found = workers.map(search_pair, tasks, f"joining {len(set(joiner.layout.groups))} groups")
            searched = {(request.source, request.target): own for request, own in zip(requests, found, strict=True)}
            joiner.update(searched, config.multiway.sure_confidence)
        joins = len(joiner.layout.tree)
        joiner.update({}, config.multiway.join_confidence)
        if len(joiner.layout.tree) <= joins:
            break
        planner.renew()
    return joiner


def _as_poses(initial: Any, count: int) -> np.ndarray | None:
    if initial is None:
        return None
    if len(initial) != count or np.ndim(initial[0]) != 2:
        raise ValueError(f"initial must hold one 4x4 pose for each of the {count} scans")
    return np.stack([as_pose(pose, f"initial[{k}]").numpy() for k, pose in enumerate(initial)])
