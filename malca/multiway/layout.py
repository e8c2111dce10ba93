"""Where the scans stand: groups, each held together by a tree of proposals, and a pose for each scan in its group."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components, dijkstra

from malca.multiway.pose_graph import Edges, optimize_poses
from malca.multiway.proposals import Proposal
from malca.multiway.stations import Station
from malca.multiway.touching import Meetings

_AGREEING, _DRIFT = 3.0, 0.75  # voxels, and more of them for each link between two scans
_MOST_DRIFT = 1.0  # radii, for turning a scan in its place; no drift is mistaken for a flip
_REACH = 1.6  # times the sum of two scans' radii, beyond which they hardly overlap


class Layout:
    def __init__(self, stations: list[Station]) -> None:
        self.stations, self.meetings = stations, Meetings(stations)
        self.poses, self.groups = np.tile(np.eye(4), (len(stations), 1, 1)), np.arange(len(stations))
        self.tree: list[Proposal] = []
        self.radii, self.voxels = np.array([(station.radius, station.voxel) for station in stations]).T

    def relative(self, source: int, target: int) -> np.ndarray:
        return np.linalg.solve(self.poses[target], self.poses[source])

    def motion(self, proposal: Proposal) -> np.ndarray:
        """What it would do to the whole of its source's group."""
        return self.poses[proposal.target] @ proposal.pose @ np.linalg.inv(self.poses[proposal.source])

    def placed(self, proposal: Proposal, moving: np.ndarray) -> np.ndarray:
        """The poses, with the scans of the mask ``moving``, which has one of its ends, moved as it proposes."""
        motion, poses = self.motion(proposal), self.poses.copy()
        poses[moving] = (motion if moving[proposal.source] else np.linalg.inv(motion)) @ poses[moving]
        return poses

    def group_of(self, scan: int) -> np.ndarray:
        """A mask."""
        return self.groups == self.groups[scan]

    def join(self, proposal: Proposal) -> None:
        moving = min(map(self.group_of, proposal.ends), key=np.count_nonzero)
        self.poses = self.placed(proposal, moving)
        self.groups[moving] = self.groups[proposal.target if moving[proposal.source] else proposal.source]
        self.tree.append(proposal)

    def cut(self, proposal: Proposal) -> None:
        self.tree.remove(proposal)
        self.groups = connected_components(self._graph(self.tree), directed=False)[1]

    def sides(self) -> np.ndarray:
        """``(T, S)``: for each proposal of the tree, the scans that would leave with one of its ends if it were cut."""
        graph, count = self._graph(self.tree), len(self.groups)
        below, depths = np.eye(count, dtype=bool), np.zeros(count, int)
        for root in {self.groups[proposal.source]: proposal.source for proposal in self.tree}.values():
            order, parents = breadth_first_order(graph, root, directed=False)
            depths[order] = np.arange(len(order))
            for scan in order[:0:-1]:
                below[parents[scan]] |= below[scan]
        return below[[max(proposal.ends, key=depths.__getitem__) for proposal in self.tree]]

    def hops(
        self, scans: tuple[int, ...] | np.ndarray, links: list[Proposal] | None = None, most: float = np.inf
    ) -> np.ndarray:
        """``(len(scans), S)``: the ``links``, by default the tree's, from them to each scan, up to ``most``."""
        return dijkstra(
            self._graph(self.tree if links is None else links), False, np.asarray(scans), unweighted=True, limit=most
        )

    def agreeing(self, proposals: list[Proposal]) -> list[Proposal]:
        """Those within a group that its poses bear out, given how far they may have drifted between the two scans."""
        inner = [each for each in proposals if self.groups[each.source] == self.groups[each.target]]
        if not inner:
            return []
        sources, targets = np.array([each.ends for each in inner]).T
        gaps = np.linalg.solve(self.poses[targets], self.poses[sources]) - np.stack([each.pose for each in inner])
        spreads = np.stack([self.stations[source].spread for source in sources])
        voxels = np.maximum(self.voxels[sources], self.voxels[targets])
        misses = np.linalg.norm(gaps @ spreads, axis=(1, 2)) / voxels
        turns = np.linalg.norm(gaps[..., :3] @ spreads[:, :3], axis=(1, 2))
        agrees = misses < _AGREEING
        if len(rows := np.flatnonzero(~agrees & (turns < _MOST_DRIFT * self.radii[sources]))):
            close = [each for each, kept in zip(inner, agrees, strict=True) if kept]
            hops = self.hops(sources[rows], self.tree + close)[np.arange(len(rows)), targets[rows]]
            agrees[rows] = misses[rows] < _AGREEING + _DRIFT * (hops - 1)
        return [each for each, kept in zip(inner, agrees, strict=True) if kept or each in self.tree]

    def relax(self, proposals: list[Proposal]) -> None:
        """Spread the misclosure of the loops that ``proposals`` make."""
        if len(proposals) <= len(self.tree):
            return
        sources, targets = np.array([each.ends for each in proposals]).T
        weights = np.array([each.weight for each in proposals])
        arms = (
            np.c_[np.repeat(self.radii[targets, None], 3, 1), np.ones((len(targets), 3))] / self.voxels[targets, None]
        )
        information = np.eye(6) * (weights[:, None] * arms**2)[:, None]
        edges = Edges(sources, targets, np.stack([each.pose for each in proposals]), information, np.sqrt(weights))
        self.poses = optimize_poses(self.poses, edges)[0]

    def near(self, scan: int, among: np.ndarray, count: int, poses: np.ndarray | None = None) -> list[int]:
        """The nearest scans of the mask ``among`` that may overlap ``scan``."""
        centers, rows = (self.poses if poses is None else poses)[:, :3, 3], np.flatnonzero(among)
        gaps = np.linalg.norm(centers[rows] - centers[scan], axis=1) / (self.radii[rows] + self.radii[scan])
        return [int(rows[k]) for k in np.argsort(gaps, kind="stable")[:count] if gaps[k] < _REACH]

    def overlap(self, source: int, target: int) -> float:
        """Under the present poses; 0 for scans of different groups."""
        if self.groups[source] != self.groups[target]:
            return 0.0
        return self.meetings.measure(source, target, self.relative(source, target)).overlap

    def _graph(self, links: list[Proposal]) -> sparse.csr_array:
        ends = np.array([link.ends for link in links], np.int32).reshape(-1, 2)
        return sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(self.groups),) * 2)
