import os
import shutil
import sys
from dataclasses import replace
from io import BytesIO

import matplotlib.image
import numpy as np
import pytest
from helpers import need, pose

from malca.reporting.report import check_report, write_pair_report, write_site_report
from malca.reporting.summaries import Station, StationLink

MARKUP = "</script><script>window.ran=1</script><!--<img src=x onerror='window.ran=1'> {{7*7}} \"é"
SHORT_MARKUP = "<b>$a$</b>&amp;%{x}"


@pytest.fixture(scope="module")
def browser():
    need("playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("MALCA_REQUIRE_ALL") else pytest.skip)("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # The flag allows WebGL with no GPU.
        yield (launched := playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-swiftshader"]))
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a file. The page must ask for nothing else, log no error and run none of the users' text."""
    page, faults = browser.new_page(viewport={"width": 800, "height": 500}, offline=True), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_(path):
        page.goto(path.as_uri())
        return page

    yield open_
    ran = page.evaluate("window.ran")
    page.close()
    assert not ran
    assert not faults


def rows(page, table):
    return page.locator(f"#{table} tbody tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.innerText))")


def orange_pixels(page):
    red, green, blue = matplotlib.image.imread(BytesIO(page.locator("#view").screenshot())).T[:3]
    return (red > green + 0.2) & (green > blue + 0.2)


def test_a_sites_page_has_its_plan_links_loops_and_what_was_left_out(ring, visit, tmp_path):
    site = ring(4, origin=(512_000, 5_403_000, 300))
    stations = [replace(site.stations[0], name=SHORT_MARKUP), *site.stations[1:]]
    stations.append(Station(MARKUP, np.eye(4), 1, stations[0].points, reason=MARKUP))
    links = [replace(site.links[0], transform=site.links[0].transform @ pose(shift=(0, 0, 0.05))), *site.links[1:]]
    links[3] = replace(links[3], residual=0.01)
    links.append(StationLink(1, 4, np.eye(4), 0.2, np.nan, 0.6, MARKUP))
    write_site_report(replace(site, stations=stations, links=links, success=False, reason=MARKUP), tmp_path / "a.html")
    page = visit(tmp_path / "a.html")

    assert page.locator("header > *").all_inner_texts() == ["4 of 5 scans in one frame", MARKUP]
    assert rows(page, "left-out") == [[f"4 {MARKUP}", "1", MARKUP]]
    assert [row[3] for row in rows(page, "links")] == ["0.01", "0.003", "0.002", "0.001"]
    assert rows(page, "links")[-1] == [f"0 {SHORT_MARKUP}", "1 s1.laz", "80%", "0.001", "0.99", "0.05"]
    assert rows(page, "loops") == [["3 → 0 → 1 → 2 → 3", "4", "0.05", "0.000"]]
    assert rows(page, "dropped") == [["1 s1.laz", f"4 {MARKUP}", "20%", "none", "0.60", MARKUP]]

    labels = [f"0: {SHORT_MARKUP}", "1: s1.laz", "2: s2.laz", "3: s3.laz"]
    assert page.locator("#plan-0 .textpoint").all_text_contents() == labels
    assert page.locator("#scene-0 .legendtext").all_text_contents() == labels
    drawn = page.evaluate("document.getElementById('plan-0')._fullData.at(-1).y.join()")
    np.testing.assert_allclose(np.array(drawn.split(","), float) - 5_403_000, [3, 5, 3, 1], atol=1e-6)
    strokes = page.locator("#plan-0 .js-line").evaluate_all("lines => lines.map(line => line.style.stroke)")
    assert len(set(strokes)) == 3
    assert strokes[-1] == "rgb(196, 22, 28)"  # the largest residual is red, and on top
    heights = page.evaluate("[...document.getElementById('scene-0')._fullData[0].y]")
    assert len(set(heights)) > 50  # float32 would leave 13 values at this northing


def test_a_pairs_page_has_its_picture_and_a_view_that_turns(pair, visit, tmp_path):
    rivals = [(np.eye(4), 0.97), (pose(shift=(3, 4, 0)), 0.02)]
    write_pair_report(replace(pair, reason=MARKUP, candidates=rivals), tmp_path / "a.html", (MARKUP, SHORT_MARKUP))
    page = visit(tmp_path / "a.html")

    assert page.title() == f"Aligned: {MARKUP} onto {SHORT_MARKUP}"
    assert rows(page, "links") == [[MARKUP, SHORT_MARKUP, "80%", "0.0123", "0.97"]]
    assert rows(page, "candidates")[1] == ["2", "0.02", "5", "0.0"]
    np.testing.assert_array_equal(np.loadtxt(page.inner_text("#pose").splitlines()), pair.transform)
    assert page.locator("img").evaluate("image => image.naturalWidth") > 1000

    before, box = orange_pixels(page), page.locator("#view").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 200)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 200, steps=2)
    page.mouse.up()
    after = orange_pixels(page)
    assert min(before.sum(), after.sum()) > 1000
    assert (before & after).sum() < 0.6 * before.sum()


def test_the_size_is_bounded_for_500_scans(ring, tmp_path):
    write_site_report(ring(500, reach=12, points=3000), tmp_path / "a.html")
    assert (tmp_path / "a.html").stat().st_size < 10e6
    assert "the first 4000 of 6000" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_scans_that_share_nothing_still_get_a_page(ring, tmp_path):
    site = ring(3)
    stations = [replace(each, group=k, name=os.fsdecode(b"caf\xe9")) for k, each in enumerate(site.stations)]
    write_site_report(replace(site, stations=stations, links=[], success=False), tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "1 of 3 scans in one frame" in page
    assert "No two scans were linked" in page


def test_a_failed_write_leaves_the_old_report(ring, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("the disk is full")

    (tmp_path / "a.html").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        write_site_report(ring(3), tmp_path / "a.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_path_and_the_packages_are_checked_without_drawing(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"must end in \.html"):
        check_report(tmp_path / "scan.laz")
    with pytest.raises(FileNotFoundError):
        check_report(tmp_path / "missing/a.html")
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(ImportError, match=r"pip install .*plotly"):
        check_report(tmp_path / "a.html")
