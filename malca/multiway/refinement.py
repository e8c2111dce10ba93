"""From joined groups to exact poses: links measured on the real points, the pose graph, and the joint refinement."""

from collections.abc import Sequence

import numpy as np

from malca.config.multiway import MultiwayConfig
from malca.multiway.layout import Layout
from malca.multiway.measurements import Measurement, measure_link, remeasure_link
from malca.multiway.pose_graph import Edges, optimize_poses
from malca.multiway.proposals import Proposal
from malca.multiway.workers import Workers

_CONSIDERED = 3  # neighbours of a scan for each predicted link that it gets
_UNMOVED = 1.0  # of a link's residual; the graph has moved it by too little to change its contacts
_LEAST_KEPT = 0.1  # of its weight in the graph, below which a link counts as dropped


def refine_layout(
    layout: Layout, agreeing: list[Proposal], workers: Workers, config: MultiwayConfig
) -> tuple[list[Measurement], list[Measurement]]:
    """Make the layout's poses exact. Returns the links that they rest on, and those that the others contradict."""
    stations = layout.stations

    def tasks(ends_and_poses: Sequence[tuple[tuple[int, int], np.ndarray]]) -> list[tuple]:
        return [(stations[ends[0]], stations[ends[1]], ends, pose) for ends, pose in ends_and_poses]

    found = {each.ends: each.pose for each in sorted(agreeing, key=lambda each: (each in layout.tree, each.weight))}
    links = workers.map(measure_link, tasks(list(found.items())), "measuring links")
    _solve(layout, links)
    predicted = [(ends, layout.relative(*ends)) for ends in predict_links(layout, agreeing, config)]
    links += [link for link in workers.map(measure_link, tasks(predicted), "predicted links") if link.holds]
    kept = _solve(layout, links)

    # Measured alone, a link settles where its own errors put it. Its contacts under the graph's poses are truer.
    current = list(links)
    for _ in range(config.joint_steps):
        poses = [layout.relative(*link.ends) for link in current]
        moved = [
            row
            for row, (link, pose) in enumerate(zip(current, poses, strict=True))
            if stations[link.ends[0]].distance(link.pose, pose) > _UNMOVED * link.residual
        ]
        again = workers.map(remeasure_link, tasks([(links[row].ends, poses[row]) for row in moved]), "refining")
        for row, link in zip(moved, again, strict=True):
            current[row] = link if link.holds else current[row]
        _solve(layout, current)
    return [link for link, own in zip(links, kept, strict=True) if own], [
        link for link, own in zip(links, kept, strict=True) if not own
    ]


def predict_links(layout: Layout, agreeing: list[Proposal], config: MultiwayConfig) -> list[tuple[int, int]]:
    """Pairs that the poses make overlap. Those that few links connect come first: they close the longest loops."""
    known, chosen = {each.ends for each in agreeing}, set()
    counts = np.zeros(len(layout.groups), int)
    for scan, hops in enumerate(layout.hops(np.arange(len(counts)), agreeing)):
        others = layout.near(scan, np.isfinite(hops) & (hops > 0), _CONSIDERED * config.links_per_scan)
        pairs = [ends for other in others if (ends := (min(scan, other), max(scan, other))) not in known]
        gains = {
            ends: overlap * np.sqrt(hops[list(ends)].max())
            for ends in pairs
            if (overlap := layout.overlap(*ends)) >= config.least_overlap
        }
        for ends in sorted(gains, key=lambda ends: -gains[ends])[: max(1, config.links_per_scan - counts[scan])]:
            known.add(ends)
            chosen.add(ends)
            counts[list(ends)] += 1
    return sorted(chosen)


def _solve(layout: Layout, links: list[Measurement]) -> np.ndarray:
    """Which links the graph kept."""
    if not links:
        return np.empty(0, bool)
    columns = zip(*((*link.ends, link.pose, link.information, link.tolerance) for link in links), strict=True)
    layout.poses, weights = optimize_poses(layout.poses, Edges(*map(np.array, columns)))
    return weights > _LEAST_KEPT
