"""From joined groups to exact poses: links measured on the real points, the pose graph, and the joint refinement."""

from itertools import chain, compress

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from malca.config.multiway import MultiwayConfig
from malca.multiway.layout import Layout
from malca.multiway.measurements import Measurement, measure_links
from malca.multiway.pose_graph import Edges, optimize_poses
from malca.multiway.proposals import Proposal
from malca.multiway.workers import Workers

_CONSIDERED = 3  # neighbours of a scan for each predicted link that it gets
_UNMOVED = 2.0  # times a link's residual; the graph has moved it by too little to change its contacts
_BATCH = 12
_LEAST_KEPT = 0.1  # of its weight in the graph, below which a link counts as dropped


def refine_layout(
    layout: Layout, agreeing: list[Proposal], workers: Workers, config: MultiwayConfig
) -> tuple[list[Measurement], list[Measurement]]:
    """Make the layout's poses exact. Returns the links that they rest on, and those that the others contradict."""
    found = {each.ends: each.pose for each in sorted(agreeing, key=lambda each: (each in layout.tree, each.weight))}
    links = _measure(layout, found, workers, "measuring links")
    _solve(layout, links)
    predicted = {ends: layout.relative(*ends) for ends in predict_links(layout, agreeing, config)}
    links += [link for link in _measure(layout, predicted, workers, "predicted links") if link.holds]
    kept = _solve(layout, links)

    # Measured alone, a link settles where its own errors put it. Its contacts under the graph's poses are truer.
    current = {link.ends: link for link in links}
    for _ in range(config.joint_steps):
        moved = {
            ends: pose
            for ends, link in current.items()
            if layout.stations[ends[0]].distance(link.pose, pose := layout.relative(*ends)) > _UNMOVED * link.residual
        }
        current |= {
            link.ends: link for link in _measure(layout, moved, workers, "refining", settled=True) if link.holds
        }
        _solve(layout, list(current.values()))
    return list(compress(links, kept)), list(compress(links, ~kept))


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


def _measure(
    layout: Layout, starts: dict[tuple[int, int], np.ndarray], workers: Workers, title: str, *, settled: bool = False
) -> list[Measurement]:
    """In batches of links among few scans."""
    if not starts:
        return []
    graph = sparse.csr_array(
        (np.ones(len(starts)), tuple(np.array(list(starts), np.int32).T)), (len(layout.groups),) * 2
    )
    ranks = reverse_cuthill_mckee(graph).argsort()
    links = sorted(starts.items(), key=lambda link: sorted(ranks[list(link[0])]))
    size = min(_BATCH, len(links) // 4 + 1)
    batches = [links[start : start + size] for start in range(0, len(links), size)]
    tasks = [({scan: layout.stations[scan] for ends, _ in batch for scan in ends}, batch, settled) for batch in batches]
    return sorted(chain(*workers.map(measure_links, tasks, title)), key=lambda link: link.ends)


def _solve(layout: Layout, links: list[Measurement]) -> np.ndarray:
    """Which links the graph kept."""
    if not links:
        return np.empty(0, bool)
    columns = zip(*((*link.ends, link.pose, link.information, link.tolerance) for link in links), strict=True)
    layout.poses, weights = optimize_poses(layout.poses, Edges(*map(np.array, columns)))
    return weights > _LEAST_KEPT
