import numpy as np
import pytest
from helpers import move, pose

from malca.reporting.summaries import PairSummary, SiteSummary, Station, StationLink


@pytest.fixture(scope="session")
def hall():
    """Draws points on the floor and walls of a hall 10 by 6 by 3, whose corner is at the origin."""

    def draw(count, seed=0):
        rng = np.random.default_rng(seed)
        points, face = rng.uniform(0, (10, 6, 3), (count, 3)), rng.choice(5, count, p=[0.4, 0.1, 0.1, 0.2, 0.2])
        points[np.arange(count), np.array([2, 0, 0, 1, 1])[face]] = np.array([0, 0, 10, 0, 6])[face]
        return points

    return draw


@pytest.fixture
def pair(hall):
    """The source's floor lies 0.02 above the target's, and beyond x = 8 there is no overlap."""
    source, target = hall(1500, 1), hall(2000, 2)
    distances = np.where(source[:, 0] > 8, np.nan, 0.02 * (source[:, 2] == 0))
    source[:, 2] += 0.02
    return PairSummary(source, target[target[:, 0] < 8], distances, np.eye(4), True, 0.97, "they agree", 0.8, 0.0123)


@pytest.fixture(scope="session")
def ring(hall):
    """Makes a site of stations round the hall, each with exact links to the next few."""

    def make(count, reach=1, points=150, origin=(0, 0, 0)):
        angles = 2 * np.pi * np.arange(count) / count
        poses = [pose((0, 0, angle), (5 + 3 * np.cos(angle), 3 + 2 * np.sin(angle), 1.5)) for angle in angles]
        stations = [
            Station(f"s{k}.laz", pose(shift=origin) @ own, 0, move(np.linalg.inv(own), hall(points, k)), np.zeros(3))
            for k, own in enumerate(poses)
        ]
        ends = [(a, (a + step) % count, step) for step in range(1, reach + 1) for a in range(count)]
        links = [
            StationLink(a, b, np.linalg.solve(poses[b], poses[a]), 0.8 / step, 0.001 * (a + 1), 0.99)
            for a, b, step in ends
        ]
        return SiteSummary(stations, links, True, "all scans are joined")

    return make
