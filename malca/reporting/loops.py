"""How far the measured links fail to close their loops."""

from collections import deque
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial.transform import Rotation

from malca.reporting.summaries import SiteSummary
from malca.reporting.views import move

Steps = list[dict[int, np.ndarray]]  # [a][b] takes scan a's frame to scan b's


class Loop(NamedTuple):
    stations: list[int]  # in order; the last is linked to the first
    distance: float  # how far the middle of the first scan ends from itself, once carried round
    degrees: float


def find_loops(site: SiteSummary) -> list[Loop]:
    """Independent loops of the links in use, worst first.

    Each link closes the shortest loop among those with more overlap. So small loops stay small, and the way round a
    building appears too.
    """
    steps: Steps = [{} for _ in site.stations]
    joined, loops = DisjointSet(range(len(steps))), []
    for link in sorted((link for link in site.links if not link.rejection), key=lambda link: -link.overlap):
        if not joined.merge(link.source, link.target):
            way, carried = _shortest_way(steps, link.target, link.source), link.transform
            for here, there in pairwise(way):
                carried = steps[here][there] @ carried
            loops.append(Loop([link.source, *way[:-1]], *displacement(carried, site.stations[link.source].center)))
        steps[link.source][link.target] = link.transform
        steps[link.target][link.source] = np.linalg.inv(link.transform)
    return sorted(loops, key=lambda loop: -loop.distance)


def displacement(motion: np.ndarray, point: np.ndarray) -> tuple[float, float]:
    """How far a 4x4 moves ``point``, and by how many degrees it turns, whatever its scale."""
    turn = Rotation.from_matrix(motion[:3, :3] / np.cbrt(np.linalg.det(motion[:3, :3])))
    return float(np.linalg.norm(move(motion, point) - point)), float(np.degrees(turn.magnitude()))


def _shortest_way(steps: Steps, start: int, end: int) -> list[int]:
    ways, queue = {start: [start]}, deque([start])
    while end not in steps[here := queue.popleft()]:
        for there in steps[here].keys() - ways.keys():
            ways[there] = [*ways[here], there]
            queue.append(there)
    return [*ways[here], end]
