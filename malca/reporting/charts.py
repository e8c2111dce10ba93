"""The report's plans and 3D views, as figures for plotly.js."""

import base64
import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from malca.reporting import views
from malca.reporting.picture import SOURCE_COLOUR, TARGET_COLOUR, view_of
from malca.reporting.summaries import PairSummary, SiteSummary, StationLink
from malca.reporting.views import View, move
from malca.reporting.words import length, without_shared_folder

Chart = dict[str, Any]

_SCAN_COLOURS = (
    "#1166cc", "#ee7711", "#22994d", "#cc2f3c", "#8a55c4", "#8c564b", "#e060b8", "#12a8b8", "#a8a81c", "#555555",
    "#7fb2ee", "#f5b460", "#7fd08a", "#f08f8f", "#c0a0e6", "#0b3a75", "#8f4300", "#0f5a2b", "#7a1020", "#4a2380",
)  # fmt: skip
_RESIDUAL_COLOURS = "#2c7bb6", "#1f9bb0", "#2fb08a", "#7fbc41", "#d9b400", "#f28e1c", "#e8551f", "#c4161c"
_PLAN_PIXELS = 600
_MOST_NAMED, _MOST_NUMBERED, _NAME_LENGTH = 12, 80, 24
_LAYOUT = {"margin": {"l": 10, "r": 10, "t": 30, "b": 10}, "font": {"family": "system-ui, sans-serif"}}


class Group:
    """The stations that share a frame, with ``budget`` points of theirs in all, as seen from above."""

    def __init__(self, site: SiteSummary, number: int, budget: int) -> None:
        self.stations = {row: station for row, station in enumerate(site.stations) if station.group == number}
        names = without_shared_folder([station.name for station in self.stations.values()])
        self.labels = [f"{row}: {_short(name)}" for row, name in zip(self.stations, names, strict=True)]
        share = budget // len(self.stations) + 1
        clouds = [move(station.pose, views.thin(station.points, share)) for station in self.stations.values()]
        sample = views.thin(np.concatenate(clouds), 20_000)
        self.view = views.view_from_above(sample, views.normals_of(sample), None if number else site.up)
        self.clouds = [self.view(cloud) for cloud in clouds]
        self.places = {
            row: self.view(move(station.pose, station.center if station.viewpoint is None else station.viewpoint))
            for row, station in self.stations.items()
        }


def plan(group: Group, links: Sequence[StationLink]) -> Chart:
    """The stations, and the ``links`` among them coloured by residual, on the density of the points."""
    links = [link for link in links if link.source in group.stations and link.target in group.stations]
    box = views.bounds(np.concatenate(group.clouds))[:, :2]
    used = [link for link in links if not link.rejection]
    residuals = [link.residual for link in used if np.isfinite(link.residual)] or [0.0]
    top = max(*residuals, 2.5 * float(np.median(residuals))) or 1.0  # red is for a link that stands out
    grades = np.nan_to_num([link.residual / top for link in used], nan=1) * (len(_RESIDUAL_COLOURS) - 1)
    traces = [_density(np.concatenate(group.clouds), box)]
    for grade, colour in enumerate(_RESIDUAL_COLOURS):
        if alike := [link for link, own in zip(used, grades.round(), strict=True) if own == grade]:
            traces.append(_lines(group, alike, {"color": colour, "width": 2.5 if len(used) < 200 else 1.2}))
    if dropped := [link for link in links if link.rejection]:
        traces.append(_lines(group, dropped, {"color": "#000", "width": 1.2, "dash": "dot"}))
    if used:
        traces.append(_link_handles(group, used, top))
    traces.append(_station_marks(group))
    axes = {"zeroline": False, "showgrid": False, "automargin": True, "exponentformat": "none", "ticks": "outside"}
    layout = {
        "xaxis": axes | {"title": {"text": group.view.names[0]}},
        "yaxis": axes | {"title": {"text": group.view.names[1], "standoff": 20}, "scaleanchor": "x"},
        "showlegend": False,
        "hovermode": "closest",
    }
    return {"data": traces, "layout": _LAYOUT | layout}


def site_scene(group: Group) -> Chart:
    """One colour for each scan. Where there are more scans than colours, they are shared."""
    step = len(_SCAN_COLOURS)
    names = group.labels if len(group.labels) <= step else [""] * step
    clouds = [np.concatenate(group.clouds[first::step]) for first in range(len(names))]
    return _scene(list(zip(names, clouds, _SCAN_COLOURS, strict=False)), group.view)


def pair_scene(pair: PairSummary, names: tuple[str, str]) -> Chart:
    view = view_of(pair, views.normals_of(pair.target))
    clouds = view(pair.finite().source), view(pair.target)
    return _scene(list(zip(map(_short, names), clouds, (SOURCE_COLOUR, TARGET_COLOUR), strict=True)), view)


def _scene(layers: list[tuple[str, np.ndarray, str]], view: View) -> Chart:
    """``layers`` are names, points and colours."""
    low, high = views.bounds(*(points for _, points, _ in layers))
    size = (high - low).max() or 1.0
    low, high = low - size / 30, high + size / 30
    # WebGL has only float32, which cannot hold map coordinates.
    shift = np.where(np.abs(low) > 100 * size, np.round(low, -int(np.floor(np.log10(size)))), 0)
    # Each marker is a mesh, and a square has the fewest triangles.
    marker = {"symbol": "square", "size": 0.8 if sum(len(points) for _, points, _ in layers) > 10_000 else 1.6}
    traces = [
        {"type": "scatter3d", "mode": "markers", "name": name, "showlegend": bool(name), "hoverinfo": "skip"}
        | {"marker": marker | {"color": colour}}
        | {axis: _packed(column, "f4") for axis, column in zip("xyz", (points - shift).T, strict=True)}
        for name, points, colour in layers
    ]
    scene: dict[str, Any] = {
        f"{axis}axis": {
            "title": {"text": f"{name} {-by:+.12g}" if by else name},
            "range": [start - by, end - by],
            "nticks": 5,
        }
        for axis, name, by, start, end in zip("xyz", view.names, shift, low, high, strict=True)
    }
    scene["aspectratio"] = dict(zip("xyz", 1.9 * (high - low) / np.linalg.norm(high - low), strict=True))
    scene |= {
        "aspectmode": "manual",
        "camera": {"eye": {"x": 0.8, "y": -1.5, "z": 1.1}, "center": {"z": -0.15}},
        "hovermode": False,
    }
    return {"data": traces, "layout": _LAYOUT | {"scene": scene, "legend": {"itemsizing": "constant"}}}


def _density(points: np.ndarray, box: np.ndarray) -> Chart:
    """Walls are dark, since their points pile up."""
    pixel = np.ptp(box, axis=0).max() / min(_PLAN_PIXELS, 1.5 * len(points) ** 0.5) or 1.0
    edges = [start + pixel * np.arange(-4, (end - start) / pixel + 5) for start, end in box.T]
    counts = np.log1p(np.histogramdd(points[:, :2], edges)[0].T)
    darkness = (counts / np.quantile(counts[counts > 0], 0.98)).clip(0, 1) if counts.any() else counts
    return {
        "type": "heatmap", "z": _packed(255 * darkness**1.5, "u1"), "zmin": 0, "zmax": 255,
        "x0": edges[0][0] + pixel / 2, "dx": pixel, "y0": edges[1][0] + pixel / 2, "dy": pixel,
        "colorscale": [[0, "#fff"], [1, "#59616b"]], "showscale": False, "hoverinfo": "skip",
    }  # fmt: skip


def _lines(group: Group, links: Sequence[StationLink], style: dict[str, Any]) -> Chart:
    gap = np.full(3, np.nan)
    ends = np.array([(group.places[link.source], group.places[link.target], gap) for link in links]).reshape(-1, 3)
    return _marks(ends) | {"mode": "lines", "line": style, "hoverinfo": "skip"}


def _link_handles(group: Group, links: Sequence[StationLink], top: float) -> Chart:
    """Unseen marks halfway along, which carry the hover text and the colour bar."""
    middles = np.array([group.places[link.source] + group.places[link.target] for link in links]) / 2
    scale = [[grade / (len(_RESIDUAL_COLOURS) - 1), colour] for grade, colour in enumerate(_RESIDUAL_COLOURS)]
    marker = {
        "color": np.nan_to_num([link.residual for link in links], nan=top).tolist(),
        "colorscale": scale, "cmin": 0, "cmax": top, "opacity": 0,
        "colorbar": {"title": {"text": "residual"}, "thickness": 14, "exponentformat": "none"},
    }  # fmt: skip
    texts = [
        f"{link.source} to {link.target}: residual {length(link.residual)}, overlap {link.overlap:.0%}"
        for link in links
    ]
    return _marks(middles) | {"mode": "markers", "marker": marker, "hovertext": texts, "hoverinfo": "text"}


def _station_marks(group: Group) -> Chart:
    count, stations = len(group.stations), group.stations.items()
    return _marks(np.array(list(group.places.values()))) | {
        "mode": "markers+text" if count <= _MOST_NUMBERED else "markers",
        "marker": {
            "color": "white",
            "size": 9 if count <= _MOST_NUMBERED else 4,
            "line": {"color": "#000", "width": 2},
        },
        "text": group.labels if count <= _MOST_NAMED else list(map(str, group.stations)),
        "textposition": "top center",
        "textfont": {"color": "#000", "shadow": "auto"},
        "hovertext": [f"{row}: {_plain(station.name)}" for row, station in stations],
        "hoverinfo": "text",
    }


def _marks(places: np.ndarray) -> Chart:
    return {"type": "scatter", "x": _packed(places[:, 0], "f8"), "y": _packed(places[:, 1], "f8")}


def _packed(values: np.ndarray, dtype: str) -> dict[str, str]:
    """plotly.js's form of an array, a third as long as the numbers in text."""
    data = base64.b64encode(values.astype("<" + dtype).tobytes()).decode()
    return {"dtype": dtype, "bdata": data, "shape": ",".join(map(str, values.shape))}


def _short(name: str) -> str:
    return _plain(name if len(name) <= _NAME_LENGTH else "…" + name[1 - _NAME_LENGTH :])


def _plain(text: str) -> str:
    """plotly.js reads tags and links in its labels."""
    return html.escape(text, quote=False)
