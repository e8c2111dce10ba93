from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from multiprocessing import get_context
from pickle import dumps

import numpy as np
import pytest
from helpers import misplacement, move, need, pose
from numpy.linalg import inv

from malca import MaLCARegistrar, write_points
from malca.multiway import pipeline
from malca.simulation import simulate_pair
from malca.simulation.sites import simulate_site


def worst_error(result, scans):
    """Of any scan, in the frame of its group's first."""
    firsts = [scans[result.groups.tolist().index(group)] for group in result.groups]
    rows = zip(result.poses, scans, firsts, strict=True)
    return max(misplacement(own, scan.transform_to(first), scan.points) for own, scan, first in rows)


@pytest.fixture
def searched(monkeypatch):
    """The pairs that go through the network."""
    pairs, search = [], pipeline.search_pair
    monkeypatch.setattr(pipeline, "search_pair", lambda *task: pairs.append(task[-1]) or search(*task))
    return pairs


def test_a_site_is_joined_to_the_scanners_noise(site, site_result):
    assert site_result.success
    assert site_result.groups.tolist() == [0] * 6
    np.testing.assert_array_equal(site_result.poses[0], np.eye(4))
    assert worst_error(site_result, site) < 0.002
    np.testing.assert_allclose(site_result.align(4, site[4].points), move(site_result.poses[4], site[4].points))


def test_every_pair_of_neighbours_is_a_link_whose_information_fits_its_error(site, site_result):
    links = {(link.source, link.target): link for link in site_result.links}
    squares = []
    for source, target in ((0, 1), (1, 2), (3, 4), (4, 5), (0, 3), (1, 4), (2, 5)):
        link = links[source, target]
        gap = inv(link.transform) @ site[source].transform_to(site[target])
        error = np.r_[gap[2, 1], gap[0, 2], gap[1, 0], gap[:3, 3]]
        squares.append(error @ link.information @ error / 6)
        assert link.confidence > 0.99
        assert link.overlap > 0.2
    assert np.median([link.residual for link in links.values()]) < 0.02
    assert 0.1 < np.median(squares) < 30


def test_two_sites_and_a_stranger_stay_apart_and_are_named(registrar, site):
    other, stranger = simulate_site(1, 2, rings=80), site[0]._replace(points=simulate_pair(0, "object")[0])
    scans = [other[0], site[0], stranger, site[1], other[1], site[4]]
    result = registrar.register_many(scan.points for scan in scans)
    assert not result.success
    assert result.groups.tolist() == [1, 0, 2, 0, 1, 0]
    assert worst_error(result, scans) < 0.004
    assert "scan 0, scan 4 (" in result.reason
    assert "scan 2 (" in result.reason
    assert "scan 1" not in result.reason


def test_the_searches_grow_with_the_scans_and_frames_do_not_matter(registrar, searched):
    rng = np.random.default_rng(0)
    scans = simulate_site(3, 14, columns=2, rings=80)
    scans = [scans[k].reframed(pose(rng.normal(size=3))) for k in rng.permutation(14)]
    scans[5] = scans[5].reframed(pose(shift=(-5e5, -4e6, 100)))
    result = registrar.register_many([scan.points for scan in scans])
    assert result.success
    assert worst_error(result, scans) < 0.005
    assert len(searched) < 3 * 14


def test_rough_poses_choose_the_pairs(registrar, site, searched, monkeypatch):
    monkeypatch.setattr("malca.multiway.pairing.likeness", lambda features: features[0].new_zeros(4, 4))
    row = simulate_site(4, 4, columns=1, rings=80)
    scans = [row[k] for k in (0, 2, 3, 1)]
    rough = [scan.pose @ pose((0, 0, 0.1 * k), (0.3, -0.1 * k, 0)) for k, scan in enumerate(scans)]
    result = registrar.register_many([scan.points for scan in scans], initial=rough, up=(0, 0, 1))
    assert result.success
    assert worst_error(result, scans) < 0.005
    assert {(request.source, request.target) for request in searched[:2]} <= {(0, 3), (1, 3), (1, 2)}


class Weighing(Executor):
    """Notes how much it is sent."""

    def __init__(self, inner):
        self.inner, self.sizes = inner, []

    def submit(self, function, *arguments):
        self.sizes.append(len(dumps(arguments[2])))
        return self.inner.submit(function, *arguments)


@pytest.fixture(scope="module")
def files(site, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("site") / f"{k}.npy" for k in range(3)]
    for path, k in zip(paths, (0, 1, 4), strict=True):
        write_points(path, site[k].points)
    return paths


@pytest.fixture(scope="module")
def plain_result(registrar, files):
    return registrar.register_many(files)


@pytest.mark.filterwarnings("ignore:Sending large graph")
@pytest.mark.parametrize("kind", ["threads", "processes", "dask"])
def test_every_executor_gives_the_same_result(registrar, files, plain_result, kind, tmp_path):
    with ExitStack() as stack:
        if kind == "dask":
            need("distributed")
            from distributed import Client, LocalCluster

            options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
            cluster = stack.enter_context(LocalCluster(n_workers=1, threads_per_worker=2, **options))
            executor = stack.enter_context(Client(cluster)).get_executor()
        else:
            pool = ThreadPoolExecutor(3) if kind == "threads" else ProcessPoolExecutor(2, get_context("spawn"))
            executor = stack.enter_context(pool)
        result = registrar.register_many(files, executor=executor)
    assert plain_result.success
    np.testing.assert_array_equal(result.poses, plain_result.poses)


def test_workers_never_get_a_whole_cloud(registrar, site):
    rng = np.random.default_rng(0)
    clouds = [np.repeat(scan.points, 60, 0) + rng.normal(0, 0.002, (60 * len(scan.points), 3)) for scan in site[:2]]
    with ThreadPoolExecutor(1) as pool:
        result = registrar.register_many(clouds, executor=(executor := Weighing(pool)))
    assert worst_error(result, site[:2]) < 0.004
    assert max(executor.sizes) < clouds[0].nbytes / 2


def test_one_scan_is_its_own_frame(registrar, site):
    result = registrar.register_many([site[0].points])
    assert (result.success, result.links, result.poses.tolist()) == (True, [], [np.eye(4).tolist()])


def test_every_unusable_file_is_named_before_any_encoding(registrar, files, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "encode_scan", None)
    (tmp_path / "cut.npy").write_bytes(files[0].read_bytes()[:999])
    write_points(tmp_path / "few.ply", np.eye(3))
    with pytest.raises(ValueError, match=r"2 scans cannot be used: .*cut\.npy.*few\.ply"):
        registrar.register_many([*files, tmp_path / "cut.npy", tmp_path / "few.ply"])
    with pytest.raises(FileNotFoundError, match=r"absent\.ply"):
        registrar.register_many([*files, tmp_path / "absent.ply"])


def test_bad_arguments_are_refused(registrar, nonrigid, site):
    clouds = [scan.points for scan in site[:2]]
    for error, message, scans, options in (
        (ValueError, "no scans", [], {}),
        (TypeError, "list of clouds", clouds[0], {}),
        (ValueError, "scan 1 must have shape", [clouds[0], np.zeros((50, 5))], {}),
        (ValueError, "for each of the 2 scans", clouds, {"initial": np.eye(4)}),
        (ValueError, r"initial\[1\] must be a rotation", clouds, {"initial": [np.eye(4), 2 * np.eye(4)]}),
        (ValueError, "up must be", clouds, {"up": (0, 0, 0)}),
    ):
        with pytest.raises(error, match=message):
            registrar.register_many(scans, **options)
    for model in (nonrigid, MaLCARegistrar.from_config(replace(registrar.config, search=False))):
        with pytest.raises(ValueError, match="needs a rigid model"):
            model.register_many(clouds)


def test_a_shape_that_slides_joins_nothing(registrar):
    rng = np.random.default_rng(0)
    # A bare corner, 8 m of it from each of three stations: any shift along it fits.
    along, across = rng.uniform(-4, 4, (3, 9000)), rng.uniform(-1, 2, (3, 9000))
    corners = np.stack([along, across.clip(0) - 1, (-across).clip(0) - 0.7], -1) + rng.normal(0, 0.002, (3, 9000, 3))
    result = registrar.register_many(corners)
    assert result.groups.tolist() == [0, 1, 2]
