"""Reading points as text, a line each: .xyz, .txt, .csv, .asc, .pts, .xyzn and .xyzrgb."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.columns import COLOURS, Columns, add_column, cloud_from_columns, find_coordinates, usual_names
from malca.io.text_cells import Spelling
from malca.io.text_layout import Layout, is_missing, is_number, read_layout
from malca.io.text_rows import read_rows
from malca.io.unnamed import are_bytes, name_columns

PTS_CONVENTIONS = {1: ["intensity"], 4: ["intensity", *COLOURS]}
FIXED_COLUMNS = {".xyzn": NORMALS, ".xyzrgb": COLOURS}
_MEASUREMENTS = (*NORMALS, *COLOURS, "intensity", "classification")  # Numbers, though padded with zeros.


@dataclass(frozen=True, eq=False)
class Source:
    suffix: str
    layout: Layout
    order: list[str]  # The cloud's name for each column; "" for an empty one.
    spellings: dict[str, Spelling]
    count: int

    @property
    def has_commas(self) -> bool:
        return self.layout.has_decimal_commas or any(each.has_comma for each in self.spellings.values())

    def blocks(self) -> Iterator[slice]:
        """The rows of each run of the spellings."""
        start = 0
        for run in next(iter(self.spellings.values())).runs:
            yield slice(start, start := start + run.length)


def read(path: Path) -> PointCloud:
    # Numbers are ASCII in every encoding that spreadsheets use, and a label's foreign bytes are written back.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        layout, lines = read_layout(file)
        values, spellings = read_rows(lines, layout, _coordinate_positions(layout))
    values |= {at: spelling.take_values(as_labels=not spelling.is_numeric) for at, spelling in spellings.items()}
    if layout.names is None:
        _check_no_measurement_is_spoilt(values, layout)
    # Doubled and trailing separators make columns that have neither a name nor a value.
    titles = layout.names or [""] * len(values)
    positions = [
        at
        for at, (title, cell) in enumerate(zip(titles, layout.first_row, strict=True))
        if title or cell or values[at].dtype.kind != "f" or not np.isnan(values[at]).all()
    ]
    columns = _named(
        [values.pop(at) for at in positions], [titles[at] for at in positions], layout, path.suffix.lower()
    )
    names = dict(zip(positions, usual_names(columns).values(), strict=False))
    cloud = cloud_from_columns(columns)

    if all(name in cloud.fields and are_bytes(cloud.fields[name]) for name in COLOURS):
        is_unit = path.suffix.lower() == ".xyzrgb" and all(cloud.fields[name].max() <= 1 for name in COLOURS)
        cloud.fields.update({name: cloud.fields[name].astype(np.float64 if is_unit else np.uint8) for name in COLOURS})
    cloud.fields.update({name: v.astype(np.int64) for name, v in cloud.fields.items() if v.dtype == np.int16})
    numeric = {names[at]: each for at, each in spellings.items() if at in names and each.is_numeric}
    for name in [name for name, each in numeric.items() if each.is_code and name not in _MEASUREMENTS]:
        cloud.fields[name] = numeric.pop(name).as_labels(cloud.fields[name])
    if rounded := [repr(name) for name, each in numeric.items() if each.is_rounded and name not in NORMALS]:
        cloud.metadata["extras"] = {"text": f"the last digits of {', '.join(rounded)}"}
    order = [names.get(at, "") for at in range(len(titles))]
    cloud.metadata["text"] = Source(path.suffix.lower(), layout, order, numeric, len(cloud))
    return cloud


def _coordinate_positions(layout: Layout) -> list[int]:
    advice = ""
    if layout.names is None:
        positions = [at for at, cell in enumerate(layout.first_row) if cell][:3]
        advice = "; if it is a label, add a header line that names the columns x, y and z"
    else:
        positions = [layout.names.index(name) for name in find_coordinates(layout.names)]
    for cell in (layout.first_row[at] for at in positions):
        if not (is_number(cell) or is_missing(cell)):
            raise ValueError(f"line {layout.first_line_number}: {cell!r} is not a coordinate{advice}")
    return positions


def _check_no_measurement_is_spoilt(columns: dict[int, np.ndarray], layout: Layout) -> None:
    """Taken for labels, unnamed normals with one damaged cell would not turn."""
    for at, cells in columns.items():
        if cells.dtype.kind == "U" and is_number(layout.first_row[at]) and "." in layout.first_row[at]:
            spoilt = next((str(cell) for cell in cells if not (is_number(cell) or is_missing(cell))), "")
            raise ValueError(
                f"column {at + 1} mixes numbers with {spoilt[:40]!r}; if they are labels, name it in a header line"
            )


def _named(values: list[np.ndarray], titles: list[str], layout: Layout, suffix: str) -> Columns:
    if layout.names is not None:
        columns: Columns = {}
        for position, (name, column) in enumerate(zip(titles, values, strict=True), 1):
            if name in columns and name.lower() in COORDINATES:
                raise ValueError(f"the header names two columns {name!r}")
            add_column(columns, name or f"column_{position}", column)
        return columns
    if suffix in FIXED_COLUMNS and len(values) == 6:
        return dict(zip((*COORDINATES, *FIXED_COLUMNS[suffix]), values, strict=True))
    if suffix != ".pts":  # Its order is fixed.
        _check_starts_with_coordinates(values, layout)
    return name_columns(values, PTS_CONVENTIONS if suffix == ".pts" else None)


def _check_starts_with_coordinates(columns: list[np.ndarray], layout: Layout) -> None:
    advice = "add a header line that names the columns x, y and z"
    number, cells = layout.first_line_number, [cell for cell in layout.first_row if cell]
    if any(column.dtype.kind != "f" for column in columns[:3]):
        raise ValueError(f"line {number} lacks a coordinate; if that column holds none, {advice}")
    if layout.delimiter == "," and cells == [str(index) for index in range(len(cells))] and len(columns[0]) > 1:
        raise ValueError(f"line {number} may be a point or pandas' column numbers; {advice}")
    if len(columns) > 3 and len(columns[0]) > 2 and cells[0].isdecimal() and np.all(np.diff(columns[0]) == 1):
        raise ValueError(f"the first column counts up by one, so it may be x or a point number; {advice}")
    if layout.delimiter == "," and len(cells) == 6 and all(cell.isdecimal() for cell in cells[1::2]):
        is_whole = all(column.dtype.kind != "U" and np.array_equal(column, np.round(column)) for column in columns)
        if is_whole and max(column.max() for column in columns[3:]) > 255:
            raise ValueError(f"commas may be both the separator and the decimal mark; if they are not, {advice}")
    if len(columns) == 4 and np.array_equal([column[3:] for column in columns], [[0], [0], [0], [1]]):
        raise ValueError("holds a 4x4 transform, not points")
