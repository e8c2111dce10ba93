"""The rules of joining, on real stations and made-up proposals."""

import numpy as np
import pytest
import torch
from helpers import pose

from malca.config.multiway import MultiwayConfig
from malca.multiway.joining import CONFLICT, Joiner
from malca.multiway.layout import Layout
from malca.multiway.proposals import Proposal, weight_of
from malca.multiway.stations import Model, encode_scan, from_caller, sample_scan, site_voxel_size
from malca.multiway.votes import likeness
from malca.simulation.sites import simulate_site

FAR = pose(shift=(50, 0, 0))  # where no free space can contradict it


def stations_of(registrar, scans):
    model = Model(registrar.pipeline(), registrar.encoder())
    with torch.inference_mode():
        samples = [sample_scan(model, scan.points, "scan") for scan in scans]
        return [encode_scan(model, sample, site_voxel_size(samples)) for sample in samples]


@pytest.fixture(scope="module")
def stations(registrar, site):
    return stations_of(registrar, site)


@pytest.fixture
def joiner(stations):
    return Joiner(Layout(stations), MultiwayConfig())


@pytest.fixture
def propose(site, stations):
    def searched(*links):
        """Each is a source, a target, a chance, and perhaps an error by which the scene puts the source elsewhere."""
        found = {}
        for source, target, chance, *error in links:
            matrix = np.linalg.inv(site[target].pose) @ (error[0] if error else np.eye(4)) @ site[source].pose
            matrix = from_caller(matrix, stations[source], stations[target])
            found.setdefault((source, target), []).append(Proposal(source, target, matrix, weight_of(chance)))
        return found

    return searched


def members(joiner):
    return sorted(np.flatnonzero(joiner.layout.groups == label).tolist() for label in set(joiner.layout.groups))


def is_right(joiner, propose, source, target):
    (truth,) = propose((source, target, 0.5))[source, target]
    return np.allclose(joiner.layout.relative(source, target), truth.pose, atol=1e-6)


def test_weak_links_that_agree_are_strong(joiner, propose):
    joiner.update(propose((0, 1, 0.9999), (0, 3, 0.9999), (1, 4, 0.7)), 0.9)
    assert members(joiner) == [[0, 1, 3], [2], [4], [5]]
    joiner.update(propose((0, 4, 0.7), (3, 4, 0.7)), 0.9)
    assert members(joiner) == [[0, 1, 3, 4], [2], [5]]
    assert is_right(joiner, propose, 4, 0)
    assert joiner.confidences([(0, 4), (0, 1)]) == pytest.approx([1 - 0.3**3, 1], abs=1e-3)


def test_weak_links_that_disagree_are_not(joiner, propose):
    others = (0, 4, 0.7, FAR), (3, 4, 0.7, FAR @ FAR)
    joiner.update(propose((0, 1, 0.9999), (0, 3, 0.9999), (1, 4, 0.7), *others), 0.9)
    assert members(joiner) == [[0, 1, 3], [2], [4], [5]]


def test_a_strong_link_is_undone_when_others_contradict_it(joiner, propose):
    joiner.update(propose((0, 1, 0.999999), (4, 5, 0.9999), (1, 2, 0.9999), (0, 4, 0.9999, FAR)), 0.9)
    assert members(joiner) == [[0, 1, 2, 4, 5], [3]]
    assert not is_right(joiner, propose, 0, 5)
    joiner.update(propose((1, 4, 0.99), (1, 5, 0.99), (2, 4, 0.99), (2, 5, 0.99)), 0.9)
    assert members(joiner) == [[0, 1, 2, 4, 5], [3]]
    assert is_right(joiner, propose, 0, 5)


def test_two_placements_that_are_about_as_sure_join_nothing(joiner, propose):
    joiner.update(propose((0, 1, 0.999999), (0, 4, 0.995, FAR), (1, 4, 0.99)), 0.9)
    assert members(joiner) == [[0, 1], [2], [3], [4], [5]]


def test_a_link_that_puts_surfaces_into_free_space_is_refused(joiner, propose):
    wrong = propose((1, 4, 0.9999, pose((0, 0, 0.5), (1, 0.7, 0))))
    joiner.update(propose((0, 1, 0.9999), (3, 4, 0.9999)) | wrong, 0.9)
    assert members(joiner) == [[0, 1], [2], [3, 4], [5]]
    assert joiner.refusals == {wrong[1, 4][0]: CONFLICT}


def test_a_scan_is_most_alike_its_neighbours(registrar):
    features = [
        station.encoded.encoding.features for station in stations_of(registrar, simulate_site(2, 12, columns=1))
    ]
    scores = likeness(features).fill_diagonal_(-1)
    assert ((scores.argmax(1) - torch.arange(12)).abs() == 1).sum() >= 10
