from dataclasses import replace

import numpy as np
import pytest
from helpers import pose
from hypothesis import given
from hypothesis import strategies as st

from malca.reporting.loops import displacement, find_loops


def spoiled(site, row, error):
    links = list(site.links)
    links[row] = replace(links[row], transform=links[row].transform @ error)
    return replace(site, links=links)


@given(st.integers(5, 12), st.integers(1, 2))
def test_exact_links_close_every_independent_loop(ring, count, reach):
    site = ring(count, reach, points=5)
    loops, linked = find_loops(site), {frozenset((link.source, link.target)) for link in site.links}
    assert len(loops) == len(site.links) - count + 1
    for loop in loops:
        assert {*map(frozenset, zip(loop.stations, np.roll(loop.stations, 1), strict=True))} <= linked
        assert max(loop.distance, loop.degrees) < 1e-9


@pytest.mark.parametrize("row", range(5))
def test_the_error_of_any_link_is_its_loops_misclosure(ring, row):
    site = ring(5, origin=(512_000, 5_403_000, 0))
    assert find_loops(spoiled(site, row, pose(shift=(0.03, 0.04, 0))))[0].distance == pytest.approx(0.05)
    assert find_loops(spoiled(site, row, pose((0, np.radians(0.2), 0))))[0].degrees == pytest.approx(0.2)


def test_the_way_round_is_found_among_the_short_loops(ring):
    assert sorted(len(loop.stations) for loop in find_loops(ring(20, 2, points=5))) == [3] * 20 + [20]


def test_a_link_that_was_left_out_closes_no_loop(ring):
    site = ring(4)
    assert find_loops(replace(site, links=[replace(site.links[0], rejection="wrong"), *site.links[1:]])) == []


def test_a_scale_is_no_turn():
    assert displacement(np.diag([2.0, 2, 2, 1]), np.array([3.0, 4, 0])) == pytest.approx((5, 0))
