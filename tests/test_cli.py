import json
import subprocess
import sys

import matplotlib.image
import numpy as np
import pytest
from helpers import mean_gap, misplacement, move, pose, sheet

from malca import MaLCARegistrar, PointCloud, read_points, write_points
from malca.cli import main
from malca.cli.register import FORMATS_WITH_FIELDS
from malca.io import CoordinateSystem, ReferenceFrame
from malca.simulation import simulate_pair


@pytest.fixture
def files(room, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    count = len(room[0])
    write_points(
        "a.ply",
        PointCloud(room[0], np.tile([0.0, 0, 1], (count, 1)), fields={"intensity": np.arange(count, dtype="u2")}),
    )
    write_points("b.laz", room[1])
    return tmp_path


def test_register_writes_the_cloud_the_matrix_and_the_picture(files, room, capsys):
    assert (
        main(["register", "a.ply", "b.laz", "--output", "out.ply", "--plot", "out.png", "--save-transform", "pose.txt"])
        == 0
    )
    printed, matrix, aligned = capsys.readouterr().out.splitlines(), np.loadtxt("pose.txt"), read_points("out.ply")
    assert misplacement(matrix, room[2], room[0]) < 0.045
    np.testing.assert_allclose(np.loadtxt(printed[:4]), matrix, atol=1e-11)
    assert printed[4].startswith("aligned")
    np.testing.assert_allclose(aligned.points, move(matrix, room[0]), atol=1e-9)
    np.testing.assert_allclose(aligned.normals[0], matrix[:3, 2])
    np.testing.assert_array_equal(aligned.fields["intensity"], np.arange(len(room[0])))
    red, _, blue, _ = matplotlib.image.imread("out.png").T
    assert min((red > blue + 0.3).mean(), (blue > red + 0.3).mean()) > 0.01

    assert main(["register", "a.ply", "b.laz", "--json", "--initial", "pose.txt"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["success"]
    assert misplacement(np.array(report["transform"]), matrix, room[0]) < 0.02  # bent scans, and another sample of them


def test_without_a_reliable_alignment_only_the_picture_and_the_report_are_written(files, capsys):
    write_points("millimetres.npy", simulate_pair(3)[0] * 1000)
    command = ["register", "a.ply", "millimetres.npy", "--json", "-o", "out.ply", "--plot", "out.png"]
    command += ["--report", "out.html", "--distances"]
    assert main(command) == 1
    output = capsys.readouterr()
    assert json.loads(output.out)["residual"] is None
    assert "--force" in output.err
    assert sorted(path.name for path in files.glob("out.*")) == ["out.html", "out.png"]
    assert "<title>No reliable alignment: a.ply onto millimetres.npy" in (files / "out.html").read_text("utf-8")
    assert main([*command, "--force"]) == 1
    assert np.isnan(read_points("out.ply").fields["distance"]).all()


@pytest.mark.parametrize("initial", [["--initial", "pose.txt"], []])
def test_refine_only_starts_from_the_given_pose_or_else_the_identity(files, room, capsys, monkeypatch, initial):
    rough = pose(shift=(0.05, 0.05, 0)) @ room[2]
    np.savetxt("pose.txt", rough)
    source = room[0] if initial else move(rough, room[0])
    write_points("a.ply", source)
    monkeypatch.delattr(MaLCARegistrar, "register")
    assert main(["register", "a.ply", "b.laz", "--json", "--refine-only", *initial]) == 0
    found = np.array(json.loads(capsys.readouterr().out)["transform"])
    assert mean_gap(move(found, source), move(room[2], room[0])) < 0.045


@pytest.mark.parametrize(
    ("arguments", "method", "expected"),
    [
        ("", "register", (None, None)),
        ("--scale --up 0 0 -9.8", "register", (True, [0, 0, -9.8])),
        ("--refine-only --up 0 -1 0 --up 0 0 1", "refine", (None, [[0, -1, 0], [0, 0, 1]])),
    ],
)
def test_scale_and_up_are_handed_on(files, room_result, monkeypatch, arguments, method, expected):
    given = {}
    monkeypatch.setattr(MaLCARegistrar, method, lambda *_, **options: given.update(options) or room_result)
    assert main(["register", "a.ply", "b.laz", *arguments.split()]) == 0
    assert (given.get("scale"), given.get("up")) == expected


def test_scale_finds_the_factor(files, room, capsys):
    write_points("a.ply", room[0] / 1.5)
    assert main(["register", "a.ply", "b.laz", "--json", "--scale"]) == 0
    assert json.loads(capsys.readouterr().out)["scale"] == pytest.approx(1.5, rel=0.03)


def test_json_holds_the_information_and_the_candidates(files, room_result, capsys, monkeypatch):
    monkeypatch.setattr(MaLCARegistrar, "register", lambda *_, **__: room_result)
    assert main(["register", "a.ply", "b.laz", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["information"] == room_result.information.tolist()
    assert printed["candidates"][0] == {
        "transform": printed["transform"],
        "confidence": pytest.approx(printed["confidence"]),
    }
    assert len(printed["candidates"]) == len(room_result.candidates)
    assert (printed["scale"], printed["rival_confidence"]) == (1, room_result.rival_confidence)


@pytest.mark.parametrize("suffix", FORMATS_WITH_FIELDS)
def test_distances_are_a_field_of_the_output(files, room, room_result, monkeypatch, suffix):
    monkeypatch.setattr(MaLCARegistrar, "register", lambda *_, **__: room_result)
    assert main(["register", "a.ply", "b.laz", "--distances", "-o", f"out{suffix}"]) == 0
    np.testing.assert_allclose(
        read_points(f"out{suffix}").fields["distance"], room_result.distances(room[0]), atol=1e-6
    )


def test_distances_keep_a_field_of_that_name_and_leave_missing_returns_out(files, capsys):
    target = sheet(20_000)
    source = target[::2] + np.outer(target[::2, 0] > 0.42, (0, 0, 0.01))
    source[:2], ranges = 0, np.arange(len(source), dtype="f4")
    write_points("a.ply", PointCloud(source, fields={"Distance": ranges}))
    write_points("b.ply", target)
    assert main(["register", "a.ply", "b.ply", "--distances", "--force", "-o", "out.ply"]) < 2
    fields = read_points("out.ply").fields
    assert "distance_2" in capsys.readouterr().err
    np.testing.assert_array_equal(fields["Distance"], ranges)
    assert np.isnan(fields["distance_2"][:2]).all()
    assert np.nanmedian(fields["distance_2"][source[:, 0] > 0.43]) == pytest.approx(0.01, abs=0.001)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.ply missing.ply", "missing.ply"),
        ("a.ply cut.ply", "cut.ply"),
        ("a.ply b.laz -o ./a.ply", "is an input"),
        ("a.ply b.laz --save-transform link.ply", "is an input"),
        ("a.ply b.laz -o x.txt --save-transform x.txt", "two outputs"),
        ("a.ply b.laz -o nowhere/x.ply", "nowhere"),
        ("a.ply b.laz -o x.docx", "docx"),
        ("a.ply b.laz --plot x.docx", "picture format"),
        ("a.ply b.laz --report x.laz", ".html"),
        ("a.ply b.laz --report nowhere/x.html", "nowhere"),
        ("a.ply b.laz --report link.ply", "is an input"),
        ("a.ply b.laz --distances", "needs an --output"),
        ("a.ply b.laz --distances -o x.obj", "holds named fields"),
        ("a.ply b.laz --up 0 0 0", "a direction"),
        ("a.ply b.laz --up 0 0 nan", "a direction"),
        ("a.ply b.laz --up 0 0 1 --up 0 0 1 --up 0 0 1", "once for each"),
        ("a.ply b.laz --refine-only --model nonrigid", "rigid model"),
        ("a.ply b.laz --voxel-size -1", "positive"),
        ("a.ply b.laz --model other", "no checkpoint"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(files, capsys, arguments, message):
    (files / "cut.ply").write_bytes((files / "a.ply").read_bytes()[:5000])
    (files / "link.ply").hardlink_to(files / "a.ply")
    before = {path: path.read_bytes() for path in files.iterdir()}
    assert main(["register", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in files.iterdir()} == before


def test_the_demo_runs_as_a_module(tmp_path):
    done = subprocess.run([sys.executable, "-m", "malca", "demo"], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "error against the truth" in done.stdout


def test_the_demo_fails_when_it_misses(tmp_path, capsys):
    untrained = MaLCARegistrar.from_config("rigid")
    untrained.network.matcher.project.weight.data.zero_()
    untrained.save_pretrained(tmp_path)
    assert main(["demo", "--model", str(tmp_path)]) == 1
    assert "missed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fault", "code"),
    [(RuntimeError("two\nlines"), 2), (MemoryError(), 2), (BaseException(), 2), (KeyboardInterrupt(), 130)],
)
def test_a_crash_is_one_line_and_never_exit_code_1(files, capsys, monkeypatch, fault, code):
    def crash(*_, **__):
        raise fault

    monkeypatch.setattr(MaLCARegistrar, "register", crash)
    assert main(["register", "a.ply", "b.laz"]) == code
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_wrong_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["register", "a.ply"])
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_the_output_takes_the_targets_coordinate_system(files, room):
    for name, points, code in (("a.las", room[0], 32633), ("b.e57", room[1], 25832)):
        write_points(name, PointCloud(points, frame=ReferenceFrame(CoordinateSystem(f"EPSG:{code}"))))
    assert main(["register", "a.las", "b.e57", "-o", "out.las"]) == 0
    assert read_points("out.las").frame.crs.epsg == 25832
