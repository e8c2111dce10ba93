import json
from pathlib import Path

import numpy as np
import pytest
from helpers import misplacement, move, need, write_log

from malca import PointCloud, read_points, write_points
from malca.cli import main
from malca.io import CoordinateSystem, ReferenceFrame, write_transform
from malca.io.stations import Station, merged, placed
from malca.simulation import simulate_pair

MAP = ReferenceFrame(CoordinateSystem("EPSG:32632"))


@pytest.fixture
def scans(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    scans = [site[0], site[1], site[4]]
    for name, scan in zip(("s1.laz", "s2.ply", "s10.laz"), scans, strict=True):
        fields = {"intensity": np.arange(len(scan.points), dtype="u2")}
        write_points(
            f"scans/{name}", PointCloud(scan.points, fields=fields, frame=MAP if "1." in name else ReferenceFrame())
        )
    return scans


@pytest.mark.filterwarnings("ignore::malca.io.DataLossWarning")
def test_a_folder_gives_poses_moved_scans_one_cloud_and_a_report(scans, capsys):
    need("plotly")
    outputs = "--output site.laz --poses out/poses --moved out/moved --report site.html --json"
    assert main(["merge", "scans", *outputs.split()]) == 0
    printed, cloud = capsys.readouterr(), read_points("site.laz")
    assert "encoding" in printed.err
    assert json.loads(printed.out)["groups"] == [0, 0, 0]
    for number, (name, scan) in enumerate(zip(("s1.laz", "s2.ply", "s10.laz"), scans, strict=True)):
        matrix, rows = np.loadtxt(f"out/poses/{name[:-4]}.txt"), cloud.fields["scan"] == number
        assert misplacement(matrix, scan.transform_to(scans[0]), scan.points) < 0.003
        np.testing.assert_allclose(cloud.points[rows], move(matrix, scan.points), atol=2e-3)
        np.testing.assert_array_equal(cloud.fields["intensity"][rows], np.arange(len(scan.points)))
        np.testing.assert_allclose(read_points(f"out/moved/{name}").points, cloud.points[rows], atol=2e-3)
        assert name in Path("site.html").read_text(encoding="utf-8")
    assert "32632" in cloud.frame.crs.text


def test_an_e57_of_several_scans_is_merged_and_thinned(site, tmp_path, monkeypatch):
    need("pye57")
    monkeypatch.chdir(tmp_path)
    write_points("all.e57", merged([placed(PointCloud(scan.points), Station(len(scan.points))) for scan in site[:2]]))
    Path("rough").mkdir()
    for number in (0, 1):
        write_transform(f"rough/all-{number}.txt", site[number].pose)
    assert main(["merge", "all.e57", "-o", "thin.ply", "--thin", "0.2", "--poses", "poses", "--initial", "rough"]) == 0
    whole = np.concatenate([move(np.loadtxt(f"poses/all-{k}.txt"), site[k].points) for k in (0, 1)])
    firsts = np.sort(np.unique(np.floor(whole / 0.2), axis=0, return_index=True)[1])
    thinned = read_points("thin.ply")
    assert len(thinned) == pytest.approx(len(firsts), abs=2)  # the file rounds a few points into other cubes
    assert np.mean(thinned.fields["scan"]) == pytest.approx(np.mean(firsts >= len(site[0].points)), abs=0.002)


def test_several_groups_write_only_the_report_unless_forced(scans, capsys):
    need("plotly")
    write_points("scans/toy.ply", simulate_pair(0, "object")[0])
    command = ["merge", "scans/s2.ply", "scans/toy.ply", "-o", "site.ply", "--poses", "poses", "--report", "site.html"]
    assert main(command) == 1
    assert "toy.ply" in capsys.readouterr().out
    assert sorted(path.name for path in Path().iterdir()) == ["scans", "site.html"]
    assert main([*command, "--force"]) == 1
    fields = read_points("site.ply").fields
    np.testing.assert_array_equal(fields["group"], fields["scan"])
    assert set(fields["scan"]) == {0, 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scans -o scans/s2.ply", "is an input"),
        ("scans --moved scans", "is an input"),
        ("scans -o absent/site.ply", "No such folder"),
        ("scans --moved out --moved-as jpg", "unknown extension"),
        ("scans --poses scans/s2.ply", "No such folder"),
        ("scans --thin 0.1", "needs --output"),
        ("scans --initial scans", "s1.txt"),
        ("scans absent.laz", "absent.laz"),
        (".", "holds no point files"),
    ],
)
def test_a_mistake_is_named_before_the_work(scans, arguments, message, capsys, monkeypatch):
    monkeypatch.setattr("malca.MaLCARegistrar.register_many", None)
    assert main(["merge", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["scans"]


def test_scans_of_one_name_get_poses_of_their_own(scans):
    Path("scans/s2.ply").rename("S1.ply")
    assert main(["merge", "scans/s1.laz", "S1.ply", "--poses", "poses"]) == 0
    assert sorted(path.name for path in Path("poses").iterdir()) == ["0-s1.txt", "1-S1.txt"]


def test_evaluate_scores_the_pairs_from_the_poses_of_the_whole_scene(site, tmp_path, capsys):
    folder = tmp_path / "data/indoor/test/hall"
    folder.mkdir(parents=True)
    for number, scan in ((0, site[0]), (1, site[1]), (4, site[4])):
        np.save(folder / f"cloud_bin_{number}.npy", scan.points)
    truths = {(t, s): site[s].transform_to(site[t]) for t, s in ((0, 1), (0, 4), (1, 4))}
    truths[1, 4][0, 3] += 2
    write_log(tmp_path / "configs/benchmarks/3DMatch/hall/gt.log", truths)
    write_log(tmp_path / "configs/benchmarks/3DMatch/hall/gt.info", dict.fromkeys(truths, np.eye(6)))
    assert main(["evaluate", str(tmp_path), "--many", "--json"]) == 0
    row = json.loads(capsys.readouterr().out)["3DMatch"]["mean of scenes"]
    assert (row["pairs"], row["RR"], row["misjoined"], row["groups"]) == (2, 50, 1, 1)
