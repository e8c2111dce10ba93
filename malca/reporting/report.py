"""The report: one HTML page that holds all it needs."""

import base64
from collections import Counter
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from malca.io import atomic_write, require
from malca.io.atomic import check_destination
from malca.io.errors import StrPath
from malca.reporting import charts, words
from malca.reporting.loops import displacement, find_loops
from malca.reporting.picture import draw_panels
from malca.reporting.summaries import PairSummary, SiteSummary, StationLink

# These bound the page's size, whatever the number of scans.
_MOST_POINTS = 100_000
_MOST_LINKS = 4000
_MOST_LOOPS = _MOST_DROPPED = 200
_MOST_GROUPS_DRAWN = 4  # browsers also allow only a few 3D views on a page


def check_report(path: StrPath) -> None:
    """Raise the error that writing a report to ``path`` would end in."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"{path} must end in .html")
    for package in ("jinja2", "matplotlib", "plotly"):
        require(package, package)
    check_destination(path)


def write_pair_report(pair: PairSummary, path: StrPath, names: tuple[str, str] = ("source", "target")) -> None:
    check_report(path)
    source, target = words.without_shared_folder(names)
    draw_panels(pair).savefig(picture := BytesIO(), format="png", dpi=130)
    _write(
        "pair.html",
        path,
        pair=pair,
        names=(source, target),
        picture=base64.b64encode(picture.getvalue()).decode(),
        candidates=[(confidence, *_departure(pair, transform)) for transform, confidence in pair.candidates],
        charts={"view": charts.pair_scene(pair, (source, target))},
    )


def write_site_report(site: SiteSummary, path: StrPath) -> None:
    check_report(path)
    names = words.without_shared_folder([station.name for station in site.stations])
    site = replace(site, stations=[replace(each, name=name) for each, name in zip(site.stations, names, strict=True)])
    sizes = Counter(station.group for station in site.stations)
    drawn = [group for group, size in sorted(sizes.items()) if size > 1 or group == 0][:_MOST_GROUPS_DRAWN]
    used = sorted((link for link in site.links if not link.rejection), key=_worst_first)
    dropped = sorted((link for link in site.links if link.rejection), key=lambda link: -link.confidence)
    listed, figures = used[:_MOST_LINKS], {}
    for number in drawn:
        group = charts.Group(site, number, _MOST_POINTS * sizes[number] // sum(sizes[each] for each in drawn))
        figures[f"plan-{number}"] = charts.plan(group, [*listed, *dropped[:_MOST_DROPPED]])
        figures[f"scene-{number}"] = charts.site_scene(group)
    loops = find_loops(site)
    _write(
        "site.html",
        path,
        site=site,
        sizes=sizes,
        drawn=drawn,
        links=[(link, _adjustment(site, link)) for link in listed],
        link_count=len(used),
        link_counts=Counter(end for link in used for end in (link.source, link.target)),
        median_residual=np.median([link.residual for link in used if np.isfinite(link.residual)] or np.nan),
        dropped=dropped[:_MOST_DROPPED],
        dropped_count=len(dropped),
        loops=loops[:_MOST_LOOPS],
        loop_count=len(loops),
        charts=figures,
    )


def _departure(pair: PairSummary, transform: np.ndarray) -> tuple[float, float]:
    """The distance and the degrees from the pose to another, at the middle of the source."""
    return displacement(transform @ np.linalg.inv(pair.transform), np.median(pair.source, 0))


def _worst_first(link: StationLink) -> float:
    return -np.nan_to_num(link.residual, nan=np.inf)


def _adjustment(site: SiteSummary, link: StationLink) -> float:
    """How far the final poses put the middle of the source from where the link did."""
    source, target = site.stations[link.source], site.stations[link.target]
    return displacement(np.linalg.solve(source.pose, target.pose @ link.transform), source.center)[0]


def _write(template: str, path: StrPath, **values: Any) -> None:
    jinja2 = require("jinja2", "jinja2")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("malca.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": words.length, "headline": words.headline, "sentence": words.sentence}
    page = environment.get_template(template).render(
        plotly=require("plotly.offline", "plotly").get_plotlyjs(), **values
    )
    with atomic_write(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")  # a file's name may not be Unicode
