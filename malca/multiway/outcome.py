"""From the joined and refined layout to a `SiteRegistration` in the caller's frames, with its verdict in words."""

import numpy as np

from malca.geometry.scale import sample_rows
from malca.multiway.joining import RIVAL, Joiner
from malca.multiway.measurements import Measurement
from malca.multiway.pose_graph import adjoint
from malca.multiway.proposals import chance_of
from malca.multiway.result import Link, SiteRegistration
from malca.multiway.stations import Station, shift, to_caller
from malca.reporting import summaries

_PREVIEW_POINTS = 4000
_BELIEVABLE = 0.5  # the chance from which a link that was not used is worth reporting
_TOO_WEAK = "it is doubtful, and no other link bears it out"


def report_site(
    joiner: Joiner, used: list[Measurement], dropped: list[Measurement], names: list[str], up: np.ndarray | None
) -> SiteRegistration:
    layout, stations = joiner.layout, joiner.layout.stations
    _, firsts, labels, sizes = np.unique(layout.groups, True, True, True)
    groups, anchors = np.lexsort((firsts, -sizes)).argsort()[labels], firsts[labels]
    poses = np.stack(
        [to_caller(layout.relative(k, first), stations[k], stations[first]) for k, first in enumerate(anchors)]
    )
    poses[firsts] = np.eye(4)

    confidences = joiner.confidences([link.ends for link in used])
    links = [_in_caller_frames(link, stations, chance) for link, chance in zip(used, confidences, strict=True)]
    causes = _causes(joiner, groups, names)
    reason = _verdict(groups, names, causes, len(links))
    summary = summaries.SiteSummary(
        [
            _preview(*parts, causes.get(int(parts[-1]), ""))
            for parts in zip(stations, names, poses, groups, strict=True)
        ],
        [summaries.StationLink(e.source, e.target, e.transform, e.overlap, e.residual, e.confidence) for e in links]
        + _unused_links(joiner, dropped),
        not groups.any(),
        reason,
        None if up is None else up[groups.argmin()],
    )
    frames = [stations[first].scan.cloud.frame for first in anchors]
    return SiteRegistration(poses, groups, links, summary.success, reason, names, frames, summary)


def _in_caller_frames(link: Measurement, stations: list[Station], confidence: float) -> Link:
    source, target = (stations[scan] for scan in link.ends)
    to_step = adjoint(link.pose @ shift(-source.center))  # from a motion of the source's frame
    information = to_step.T @ link.information @ to_step
    return Link(*link.ends, to_caller(link.pose, source, target), information, link.overlap, link.residual, confidence)


def _preview(station: Station, name: str, pose: np.ndarray, group: int, cause: str) -> summaries.Station:
    encoded = station.encoded
    points = encoded.frame.to_caller(sample_rows(encoded.points, _PREVIEW_POINTS)).numpy(force=True)
    known = encoded.viewpoint is not None and encoded.viewpoint_is_exact
    viewpoint = encoded.frame.to_caller(encoded.viewpoint).numpy(force=True) if known else None  # type: ignore[arg-type]
    return summaries.Station(name, pose, int(group), points, viewpoint, cause)


def _unused_links(joiner: Joiner, dropped: list[Measurement]) -> list[summaries.StationLink]:
    layout, stations = joiner.layout, joiner.layout.stations
    agreeing = set(layout.agreeing(joiner.proposals))
    rows = [(link.ends, link.pose, link.overlap, link.residual, 0.0, RIVAL) for link in dropped]
    for each in joiner.proposals:
        if each not in agreeing and (chance := chance_of(each.weight)) > _BELIEVABLE:
            apart = layout.groups[each.source] != layout.groups[each.target]
            why = joiner.refusals.get(each, _TOO_WEAK if apart else RIVAL)
            rows.append(
                (each.ends, each.pose, layout.meetings.measure(*each.ends, each.pose).overlap, np.nan, chance, why)
            )
    return [
        summaries.StationLink(
            *ends, to_caller(pose, stations[ends[0]], stations[ends[1]]), overlap, residual, chance, why
        )
        for ends, pose, overlap, residual, chance, why in rows
    ]


def _causes(joiner: Joiner, groups: np.ndarray, names: list[str]) -> dict[int, str]:
    """Why each group but the largest stays apart."""
    causes = dict.fromkeys(range(1, groups.max() + 1), "too little overlap with the other scans")
    for hypothesis in reversed(joiner.open_hypotheses()):
        anchor = hypothesis.anchor
        if anchor.objection or chance_of(hypothesis.support) > _BELIEVABLE:
            why = anchor.objection or joiner.refusals.get(anchor, _TOO_WEAK)
            for group in filter(None, groups[list(anchor.ends)].tolist()):
                causes[group] = (
                    f"the best link, from {names[anchor.source]} to {names[anchor.target]}, was refused: {why}"
                )
    return causes


def _verdict(groups: np.ndarray, names: list[str], causes: dict[int, str], links: int) -> str:
    if len(groups) == 1:
        return "there is only one scan"
    if not causes:
        return f"all {len(groups)} scans are joined, by {links} link{'s' * (links != 1)}"
    parts = [
        f"{', '.join(names[scan] for scan in np.flatnonzero(groups == group))} ({cause})"
        for group, cause in causes.items()
    ]
    return (
        f"the scans form {len(causes) + 1} groups, and the largest has {np.sum(groups == 0)} of the {len(groups)}. "
        f"Apart from it: {'; '.join(parts)}"
    )
