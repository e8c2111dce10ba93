"""The picture of a pair: what a surveyor checks, drawn without a display."""

import textwrap
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from malca.io import atomic_write, require
from malca.io.atomic import check_destination
from malca.io.errors import StrPath
from malca.reporting import views
from malca.reporting.summaries import PairSummary
from malca.reporting.views import Section, View
from malca.reporting.words import headline, length, sentence

SOURCE_COLOUR, TARGET_COLOUR = "#ee7711", "#1166cc"
_GOOD, _BAD, _NIGHT, _APART = "#17703a", "#b3261e", "#20242b", "#4d535c"
_SIGNED = "RdYlBu_r"
_LEAST_OVERLAP = 3  # points
_PLAIN_TEXT = {"parse_math": False, "usetex": False}


class _Cloud(NamedTuple):
    points: np.ndarray  # (N, 3), in the coordinates of a view
    normals: np.ndarray  # (N, 3)
    colour: str

    def seen(self, view: View) -> "_Cloud":
        return _Cloud(view(self.points), self.normals @ view.axes.T, self.colour)

    def only(self, rows: np.ndarray) -> "_Cloud":
        return _Cloud(self.points[rows], self.normals[rows], self.colour)


def check_picture(path: StrPath) -> None:
    """Raise the error that saving a picture to ``path`` would end in."""
    formats = _matplotlib("backend_bases").FigureCanvasBase.get_supported_filetypes()
    if Path(path).suffix[1:].lower() not in formats:
        raise ValueError(f"{path} must end in the extension of a picture format, such as .png")
    check_destination(path)


def plot_pair(pair: PairSummary, path: StrPath | None = None) -> Any:
    """The verdict above the panels of `draw_panels`, as a matplotlib figure."""
    figure = draw_panels(pair, headroom=1.0)
    _write_verdict(figure, pair)
    if path is not None:
        # Pillow's encoders can miss a short write to a file.
        figure.savefig(picture := BytesIO(), format=Path(path).suffix[1:].lower() or None, dpi=100)
        with atomic_write(path) as temporary:
            temporary.write_bytes(picture.getvalue())
    return figure


def draw_panels(pair: PairSummary, headroom: float = 0.0) -> Any:
    """Both clouds from above and in section, and their distances, below ``headroom`` inches of space."""
    height = 8 + headroom
    figure = _matplotlib("figure").Figure(figsize=(12, height), layout="constrained")
    figure.get_layout_engine().set(rect=(0, 0, 1, 8 / height), w_pad=0.1, h_pad=0.08)
    _fill_panels(figure, pair.finite())
    # Equal scales only ever widen a panel's limits, so start afresh once the panels have their shapes.
    figure.get_layout_engine().execute(figure)
    for panel in figure.axes:
        panel.autoscale_view()
    return figure


def _fill_panels(figure: Any, pair: PairSummary) -> None:
    source = _Cloud(pair.source, views.normals_of(pair.source), SOURCE_COLOUR)
    target = _Cloud(pair.target, views.normals_of(pair.target), TARGET_COLOUR)
    overlap = np.isfinite(pair.distances)
    view = view_of(pair, target.normals)
    source, target = source.seen(view), target.seen(view)
    warped = pair.unwarped is not None
    layout = ["BBTTMM", "SSSHHH"] if warped else ["TM", "SH"]
    panels = figure.subplot_mosaic([list(row) for row in layout], height_ratios=[5, 3])

    flat = views.is_flat(pair.target)
    shade = not warped and not flat
    _draw_clouds(panels["T"], source, target, shade=shade)
    top = "Top view" if view.is_callers or flat or pair.up is not None else "Top view (up is a guess)"
    _label(panels["T"], "Warped" if warped else top, *view.names[:2])
    if pair.unwarped is not None:
        _draw_clouds(panels["B"], source._replace(points=view(pair.unwarped)), target)
        _label(panels["B"], "Under the best rigid pose", *view.names[:2])
    if overlap.sum() < _LEAST_OVERLAP:
        _draw_clouds(panels["S"], source, target, axes=(0, 2))
        _label(panels["S"], "Side view", *view.names[::2])
        _draw_alone(panels["M"], source, "No overlap: the source alone")
        _draw_alone(panels["H"], target, "The target alone")
        return
    if flat:
        _draw_detail(panels["S"], panels["T"], source, target, overlap)
        _label(panels["S"], "Detail", *view.names[:2])
    else:
        shared = source.only(overlap)
        section = views.best_section(shared.points, shared.normals, target.points)
        _draw_section(panels["S"], panels["T"], source, target, section)
        panels["S"].set_ylabel(view.names[2])
    colours = _draw_histogram(panels["H"], pair.distances[overlap], pair.residual)
    size = np.ptp(views.bounds(source.points), axis=0)
    walled = shade and size[2] > 0.2 * size.max() and (source.normals[overlap, :2] ** 2).sum(1).mean() > 0.55
    _draw_map(panels["M"], source, pair.distances, colours, None if walled else view.names[:2])


def view_of(pair: PairSummary, normals: np.ndarray) -> View:
    """``normals`` are the target's."""
    if pair.unwarped is not None:
        return views.view_broadside(pair.target)
    return views.view_from_above(pair.target, normals, pair.up)


def _matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "matplotlib")


def _write_verdict(figure: Any, pair: PairSummary) -> None:
    colour = _GOOD if pair.success else _BAD
    figure.text(0.012, 0.985, headline(pair.success), size=18, weight="bold", color=colour, va="top")
    figures = f"confidence {pair.confidence:.2f}     overlap {pair.overlap:.0%}     residual {length(pair.residual)}"
    figure.text(0.988, 0.98, figures, size=13, ha="right", va="top", **_PLAIN_TEXT)
    reason = textwrap.fill(sentence(pair.reason), 140, max_lines=3, placeholder=" ...")
    figure.text(0.012, 0.945, reason, size=11, va="top", **_PLAIN_TEXT)
    dot = _matplotlib("lines").Line2D
    keys = [dot([], [], marker="o", ls="", color=colour) for colour in (SOURCE_COLOUR, TARGET_COLOUR)]
    style = {"ncols": 2, "frameon": False, "handletextpad": 0, "columnspacing": 0.8, "fontsize": 11}
    figure.legend(keys, ["source", "target"], loc="upper center", bbox_to_anchor=(0.45, 0.992), **style)


def _draw_clouds(panel: Any, *clouds: _Cloud, axes: tuple[int, int] = (0, 1), shade: bool = False) -> None:
    """Shuffled, so that neither hides the other. ``shade`` makes level surfaces pale, so that walls stand out."""
    to_rgb = _matplotlib("colors").to_rgb
    places = [cloud.points[:, axes] for cloud in clouds]
    colours = np.repeat([to_rgb(cloud.colour) for cloud in clouds], [len(each) for each in places], 0)
    pale = np.concatenate([cloud.normals[:, 2] ** 2 for cloud in clouds])[:, None] * (0.55 if shade else 0)
    order = np.argsort(np.random.default_rng(0).random(len(pale)) - 2 * pale[:, 0])
    _scatter(panel, np.concatenate(places)[order], c=(colours + (1 - colours) * pale)[order])
    box = views.bounds(*places)
    _frame(panel, box)
    for cloud, own in zip(clouds, places, strict=True):
        if len(own) and np.ptp(views.bounds(own), axis=0).max() < np.ptp(box, axis=0).max() / 50:  # else lost to sight
            panel.plot(*np.median(own, 0), "o", ms=16, mfc="none", mec=cloud.colour, mew=2, scalex=False, scaley=False)


def _draw_alone(panel: Any, cloud: _Cloud, title: str) -> None:
    if len(cloud.points):
        view = views.view_from_above(cloud.points, cloud.normals)
        _draw_clouds(panel, cloud.seen(view), shade=not views.is_flat(cloud.points))
    _label(panel, title, "", "")


def _draw_section(panel: Any, top: Any, source: _Cloud, target: _Cloud, section: Section) -> None:
    cut = [cloud.only(section.holds(cloud.points)).seen(section.view) for cloud in (source, target)]
    if any(len(cloud.points) for cloud in cut):
        _draw_clouds(panel, *cut, axes=(0, 2))
    _label(panel, f"Section from A to B, {length(2 * section.half_width)} thick", "distance from A", "")
    ends = section.view.origin[:2] + np.outer([0, 1], section.length * section.view.axes[0, :2])
    top.plot(*ends.T, color="black", lw=0.9, ls="--", scalex=False, scaley=False)
    for end, name in zip(ends, "AB", strict=True):
        box = {"boxstyle": "circle,pad=0.15", "fc": "white", "lw": 0.6}
        top.annotate(name, end, size=9, ha="center", va="center", bbox=box).set_in_layout(False)


def _draw_detail(panel: Any, top: Any, source: _Cloud, target: _Cloud, overlap: np.ndarray) -> None:
    """A 2D scan has no section. This enlarges the part of the overlap that is least like one straight wall."""
    shared = source.points[overlap, :2]
    reach = np.ptp(views.bounds(shared), axis=0).max() / 12 * np.array([2, 1])

    def near(points: np.ndarray, center: np.ndarray) -> np.ndarray:
        return (np.abs(points[:, :2] - center) <= reach).all(1)

    def outline(center: np.ndarray) -> float:
        window = shared[near(shared, center)]
        return float(np.linalg.det(np.cov(window.T, bias=True)) * len(window))

    center = max(views.thin(shared, 100), key=outline)
    _draw_clouds(panel, *(cloud.only(near(cloud.points, center)) for cloud in (source, target)))
    corners = center + reach * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])
    top.plot(*corners.T, color="black", lw=0.9, ls="--", scalex=False, scaley=False)


def _draw_histogram(panel: Any, distances: np.ndarray, residual: float) -> Any:
    """Returns its colour scale."""
    half, most = np.quantile(np.abs(distances), [0.5, 0.95])
    # The scale follows the noise, so that changes and faces that one scan missed do not wash out the colours.
    limit = min(1.5 * most, np.fmax(8 * half, 5 * residual)) or np.abs(distances).max() or 1.0
    colours = _matplotlib("cm").ScalarMappable(cmap=_SIGNED)
    colours.set_cmap(colours.get_cmap().with_extremes(bad=_APART))
    colours.set_clim(-limit, limit)
    bins = 2 * int(np.clip(len(distances) ** 0.5 / 2, 5, 30)) + 1
    counts, edges = np.histogram(distances.clip(-limit, limit), bins, (-limit, limit))
    middles = (edges[1:] + edges[:-1]) / 2
    panel.bar(middles, 100 * counts / len(distances), np.diff(edges), color=colours.to_rgba(middles), ec="0.3", lw=0.4)
    figures = f"median {length(np.median(distances))}\nhalf within ±{length(half)}\n95% within ±{length(most)}"
    panel.text(0.985, 0.96, figures, ha="right", va="top", size=10, transform=panel.transAxes, **_PLAIN_TEXT)
    panel.margins(0.01, 0.35)
    _label(
        panel,
        f"Distances of {len(distances):,} points in the overlap",
        "in the clouds' units; the end bars hold all beyond",
        "percent",
    )
    return colours


def _draw_map(panel: Any, source: _Cloud, distances: np.ndarray, colours: Any, names: tuple[str, str] | None) -> None:
    """From above on axes with those ``names``, or else obliquely."""
    overlap = np.isfinite(distances)
    points = source.points if names else views.view_obliquely(source.points, source.normals)(source.points)
    order = np.lexsort([points[:, 2], overlap])
    _scatter(panel, points[order, :2], 2, c=colours.to_rgba(distances[order]))
    _frame(panel, views.bounds(points[:, :2]))
    _label(panel, "Signed distance (grey: no overlap)", *(names or ("", "")))
    panel.set_facecolor(_NIGHT)
    if names is None:
        panel.set(xticks=[], yticks=[], xlabel="seen obliquely from above")
    panel.figure.colorbar(colours, ax=panel, extend="both", aspect=30, pad=0.02).ax.tick_params(labelsize=9)


def _scatter(panel: Any, places: np.ndarray, boldness: float = 1, **style: Any) -> None:
    size = boldness * np.clip(330 / max(len(places), 1) ** 0.5, 1.5, 7)
    panel.scatter(*places.T, s=size, linewidths=0, rasterized=True, **style)


def _frame(panel: Any, box: np.ndarray) -> None:
    """Shows at least ``box`` ``(2, 2)``, at one scale on both axes."""
    margin = 0.05 * np.ptp(box, axis=0).max()
    panel.ignore_existing_data_limits = True
    panel.update_datalim(box + np.array([[-margin], [margin]]))
    panel.margins(0)
    panel.set_aspect("equal", "datalim")


def _label(panel: Any, title: str, across: str, upwards: str) -> None:
    panel.set_title(title, loc="left", size=11)
    panel.set(xlabel=across, ylabel=upwards)
    panel.ticklabel_format(useOffset=False, scilimits=(-5, 9))  # map coordinates are read whole
    panel.locator_params(nbins=6)
    panel.tick_params(labelsize=9)
