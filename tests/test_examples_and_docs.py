import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import need

from malca import write_points
from malca.cli import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("[!t]*.py")), ids=lambda path: path.stem)
def test_an_example_runs(script, monkeypatch, capsys):
    if "import open3d" in script.read_text():
        need("open3d")
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page, "python")], ids=lambda path: path.stem)
def test_a_pages_python_runs(page, room, body, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, points in {
        "scan_a.laz": room[0],
        "scan_b.ply": room[1],
        "pose_a.ply": body[0],
        "pose_b.ply": body[1],
    }.items():
        write_points(name, points)
    names = {}
    for snippet in snippets(page, "python"):
        exec(compile(snippet, str(page), "exec"), names)
    assert len(names) > 1


def test_the_documented_commands_parse():
    lines = [
        line for page in PAGES for snippet in snippets(page, "sh") for line in snippet.replace("\\\n", " ").splitlines()
    ]
    commands = [found[1] for line in lines if (found := re.search(r"(?:^|&& |-m )malca (.*)", line))]
    assert len(commands) > 5
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).run
