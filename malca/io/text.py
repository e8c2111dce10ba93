"""Points as text, a line each: .xyz, .txt, .csv, .asc and .pts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from malca.io.cloud import COORDINATES, PointCloud
from malca.io.columns import (
    COLOURS,
    Columns,
    add_column,
    cloud_from_columns,
    eight_bit_colours,
    find_coordinates,
    flattened,
    numeric_columns,
    renamed_columns,
)
from malca.io.records import format_rows
from malca.io.text_layout import Layout, read_layout
from malca.io.text_rows import read_rows
from malca.io.unnamed import are_bytes, name_columns, ordered_columns

_PTS_CONVENTIONS = {1: ["intensity"], 4: ["intensity", *COLOURS]}


def read(path: Path) -> PointCloud:
    # Numbers are ASCII in every encoding that spreadsheets use, so a foreign byte can only spoil a label.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        layout = read_layout(file)
        values = read_rows(file, layout)
    # Doubled and trailing separators make columns that have neither a name nor a value.
    kept = [
        (name, column)
        for name, cell, column in zip(layout.names or [""] * len(values), layout.first_row, values, strict=True)
        if name or cell or not np.isnan(column).all()
    ]
    if layout.names is None:
        is_pts = path.suffix.lower() == ".pts"
        _check_starts_with_coordinates([column for _, column in kept], layout, is_pts)
        columns = name_columns([column for _, column in kept], _PTS_CONVENTIONS if is_pts else None)
    else:
        columns = _named_columns(kept, layout)
    cloud = cloud_from_columns(columns)
    colours = [cloud.fields.get(name) for name in COLOURS]
    if all(channel is not None and are_bytes(channel) for channel in colours):
        cloud.fields.update({name: cloud.fields[name].astype(np.uint8) for name in COLOURS})
    return cloud


def _named_columns(named: list[tuple[str, np.ndarray]], layout: Layout) -> Columns:
    columns: Columns = {}
    for position, (name, values) in enumerate(named, 1):
        if name in columns and name.lower() in COORDINATES:
            raise ValueError(f"the header names two columns {name!r}")
        add_column(columns, name or f"column_{position}", values)
    for name in find_coordinates(columns):
        if columns[name].dtype.kind != "f":
            raise ValueError(f"line {layout.first_line_number}: {str(columns[name][0])!r} is not a plain number")
    return columns


def _check_starts_with_coordinates(columns: list[np.ndarray], layout: Layout, is_pts: bool) -> None:
    advice = "add a header line that names the columns x, y and z"
    number, cells = layout.first_line_number, [cell for cell in layout.first_row if cell]
    for column in columns[:3]:
        if column.dtype.kind != "f":
            raise ValueError(f"line {number}: {str(column[0])!r} is not a coordinate; if it is a label, {advice}")
    if is_pts:  # Its order is fixed.
        return
    if layout.delimiter == "," and cells == [str(index) for index in range(len(cells))] and len(columns[0]) > 1:
        raise ValueError(f"line {number} may be a point or pandas' column numbers; {advice}")
    if len(columns) > 3 and len(columns[0]) > 2 and cells[0].isdecimal() and np.all(np.diff(columns[0]) == 1):
        raise ValueError(f"the first column counts up by one, so it may be x or a point number; {advice}")
    if layout.delimiter == "," and len(cells) == 6 and all(cell.isdecimal() for cell in cells[1::2]):
        is_whole = all(column.dtype.kind == "f" and np.array_equal(column, np.round(column)) for column in columns)
        if is_whole and max(column.max() for column in columns[3:]) > 255:
            raise ValueError(f"commas may be both the separator and the decimal mark; if they are not, {advice}")
    if len(columns) == 4 and np.array_equal([column[3:] for column in columns], [[0], [0], [0], [1]]):
        raise ValueError("holds a 4x4 transform, not points")


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    is_csv = path.suffix.lower() == ".csv"
    delimiter = "," if is_csv else " "
    labels = {name: values for name, values in cloud.fields.items() if values.dtype.kind == "U"}
    numbers = {name: values for name, values in cloud.fields.items() if name not in labels}
    columns = numeric_columns(replace(cloud, fields=numbers), lost)
    columns |= {name: np.vectorize(_quoted, otypes=[object])(values) for name, values in labels.items()}
    columns = renamed_columns(flattened(columns))
    names = delimiter.join(columns) + "\n"
    _write_lines(path, names if is_csv else f"# {names}" if len(columns) > 3 else "", columns, delimiter)


def _quoted(label: str) -> str:
    return '"{}"'.format(" ".join(label.replace('"', '""').splitlines()))


def write_pts(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    cloud = replace(cloud, fields=cloud.fields | eight_bit_colours(cloud.fields))
    _write_lines(path, f"{len(cloud)}\n", ordered_columns(cloud, lost, _PTS_CONVENTIONS), " ")


def _write_lines(path: Path, header: str, columns: Columns, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write(header)
        file.writelines(format_rows(columns, delimiter))
