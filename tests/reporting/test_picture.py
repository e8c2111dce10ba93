from dataclasses import replace

import matplotlib.image
import numpy as np
import pytest

from malca.reporting.picture import check_picture, plot_pair

pytestmark = pytest.mark.filterwarnings("error")


def panel(figure, title):
    (found,) = (axes for axes in figure.axes if axes.get_title("left").startswith(title))
    return found


def dots(axes):
    return np.asarray(axes.collections[0].get_offsets())


def words(figure):
    return " ".join(text.get_text() for text in figure.texts)


def test_it_shows_the_verdict_both_clouds_and_their_distances(pair, tmp_path):
    figure = plot_pair(pair, tmp_path / "a.png")
    assert words(figure).split() == [
        *("Aligned", "confidence", "0.97", "overlap", "80%", "residual", "0.0123", "They", "agree")
    ]
    assert {*map(tuple, dots(panel(figure, "Top view")))} == {*map(tuple, np.r_[pair.source, pair.target][:, :2])}
    heights = dots(panel(figure, "Section"))[:, 1]
    assert min((heights == 0).sum(), (heights == 0.02).sum()) > 10

    bars = [(bar.get_center()[0], bar.get_height()) for bar in panel(figure, "Distances").patches if bar.get_height()]
    floor = 100 * (pair.distances == 0.02).sum() / np.isfinite(pair.distances).sum()
    np.testing.assert_allclose(bars, [(0, 100 - floor), (0.02, floor)], atol=1e-3)
    colours, counts = np.unique(panel(figure, "Signed").collections[0].get_facecolors(), axis=0, return_counts=True)
    red, _, blue, _ = colours[counts == (pair.distances == 0.02).sum()][0]
    assert red > blue + 0.5
    assert np.isnan(pair.distances).sum() in counts
    assert matplotlib.image.imread(tmp_path / "a.png").shape == (900, 1200, 4)


def test_the_scale_follows_the_noise_and_the_end_bar_holds_a_change(pair):
    distances = np.random.default_rng(0).normal(0, 0.002, 1500) + 0.5 * (np.arange(1500) < 300)
    histogram = panel(plot_pair(replace(pair, distances=distances, residual=0.002)), "Distances")
    assert 0.006 < histogram.get_xlim()[1] < 0.02
    assert histogram.patches[-1].get_height() == pytest.approx(20)


def test_map_coordinates_are_read_whole_and_a_stray_point_does_not_shrink_the_view(pair):
    origin = np.array([512_000, 5_403_000, 300])
    target = np.r_[pair.target, [[3000, 0, 0]]] + origin
    figure = plot_pair(replace(pair, source=pair.source + origin, target=target))
    figure.draw_without_rendering()
    top = panel(figure, "Top view")
    assert "5403002" in [label.get_text() for label in top.get_yticklabels()]
    assert 10 < np.ptp(top.get_xlim()) < 12


def test_without_overlap_each_cloud_is_shown_at_its_own_scale(pair, tmp_path):
    apart = {"source": 1000 * pair.source, "distances": np.nan * pair.distances, "residual": np.nan, "success": False}
    figure = plot_pair(replace(pair, **apart), tmp_path / "a.png")
    assert words(figure).startswith("No reliable alignment")
    assert "residual none" in words(figure)
    assert np.ptp(panel(figure, "No overlap").get_ylim()) > 6000
    assert np.ptp(panel(figure, "The target alone").get_ylim()) < 10


def test_a_2d_scan_gets_a_detail_in_place_of_a_section(pair):
    walls = [cloud[cloud[:, 2] > 0.1] * (1, 1, 0) for cloud in (pair.source, pair.target)]
    figure = plot_pair(replace(pair, source=walls[0], target=walls[1], distances=np.zeros(len(walls[0]))))
    assert 0.1 < np.ptp(dots(panel(figure, "Detail")), axis=0).min() < 2  # a corner


def test_a_warp_is_shown_beside_its_rigid_part(pair):
    figure = plot_pair(replace(pair, unwarped=pair.source + np.array([4, 0, 0])))
    rigid, warped = (np.ptp(dots(panel(figure, title)), axis=0).max() for title in ("Under the best", "Warped"))
    assert rigid - warped == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("shape", ["one point", "one place", "a line", "three overlap", "partly NaN", "all NaN"])
def test_degenerate_clouds_are_drawn(pair, shape, tmp_path):
    line = np.outer(np.arange(50.0), [1, 2, 3])
    source, target = {
        "one point": (line[:1], line[:1]),
        "one place": (0 * line, 0 * line),
        "a line": (line, line),
        "three overlap": (pair.source[:3], pair.target),
        "partly NaN": (np.where(pair.source > 9, np.nan, pair.source), pair.target),
        "all NaN": (np.nan * line, line),
    }[shape]
    figure = plot_pair(replace(pair, source=source, target=target, distances=0 * source[:, 0]), tmp_path / "a.png")
    assert len(dots(panel(figure, "Top view"))) == np.isfinite(source).all(1).sum() + len(target)


def test_a_reason_is_not_read_as_mathematics(pair, tmp_path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot_pair(replace(pair, reason=r"see $a_^\b$.ply"), tmp_path / "a.svg")
    assert r"See $a_^\b$.ply" in (tmp_path / "a.svg").read_text()


def test_a_path_is_checked_without_drawing(tmp_path):
    with pytest.raises(ValueError, match="picture format"):
        check_picture(tmp_path / "a.docx")
    with pytest.raises(FileNotFoundError):
        check_picture(tmp_path / "missing/a.png")


def test_a_result_is_drawn_on_its_real_points(room_result):
    figure, (source, target) = room_result.plot(), room_result.samples
    assert words(figure).startswith("Aligned")
    assert len(dots(panel(figure, "Top view"))) == len(source) + len(target)
    assert panel(figure, f"Distances of {np.isfinite(room_result.distances(source)).sum():,} points").patches


def test_the_top_view_looks_along_the_callers_vertical(pair):
    seen = dots(panel(plot_pair(replace(pair, up=np.array([1.0, 0, 0])), None), "Top view"))
    np.testing.assert_allclose(np.ptp(seen, axis=0), (6, 3), atol=0.1)
