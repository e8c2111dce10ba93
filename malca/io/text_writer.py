"""Writing points as text. A cloud that came from text keeps its layout, and the spelling of whatever did not move."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from malca.io.blocks import TEXT_ROWS, row_blocks
from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.columns import (
    COLOURS,
    Columns,
    eight_bit_colours,
    flattened,
    has_colours,
    largest,
    numeric_columns,
    renamed_columns,
)
from malca.io.frames import names_a_system
from malca.io.polygons import report_unstored
from malca.io.precision import coordinate_dtype
from malca.io.records import format_cells, join_cells
from malca.io.text import FIXED_COLUMNS, PTS_CONVENTIONS, Source
from malca.io.text_layout import is_comment, point_count
from malca.io.unnamed import ordered_columns


def write(path: Path, cloud: PointCloud, lost: list[str]) -> None:
    suffix, source = path.suffix.lower(), cloud.metadata.get("text")
    labels = {name: values for name, values in cloud.fields.items() if values.dtype.kind == "U"}
    numbers = replace(cloud, fields={name: values for name, values in cloud.fields.items() if name not in labels})
    columns = numeric_columns(numbers, lost)
    columns = flattened({name: (columns | labels)[name] for name in (*columns, *labels)})
    delimiter, has_commas = "," if suffix == ".csv" else " ", False
    if source and source.suffix == suffix and set(source.order) - {""} == set(columns):
        header, delimiter, has_commas = _own_header(source, cloud), source.layout.delimiter or " ", source.has_commas
        order = source.order
    else:
        header, columns = _new_layout(suffix, cloud, columns, lost)
        order = list(columns)

    spellings = source.spellings if source and source.count == len(cloud) else {}
    blocks = source.blocks() if source and spellings else row_blocks(*columns.values(), size=TEXT_ROWS)
    spelled = {name: each.cells(columns[name]) for name, each in spellings.items() if name in columns.keys() - labels}
    dtype = coordinate_dtype(cloud)

    def cells_of(name: str, rows: slice) -> list[str]:
        if not name:
            return [""] * (rows.stop - rows.start)
        values = columns[name][rows]
        if values.dtype.kind == "U":
            return [_quoted(label, delimiter) for label in values.tolist()]
        cells = next(spelled[name]) if name in spelled else None
        cells = cells or format_cells(values.astype(dtype) if name in COORDINATES else values)
        text = "\n".join(cells)
        cells = (text.replace(".", ",") if has_commas else text.replace(",", ".")).split("\n")
        if delimiter == " ":
            return [cell or "nan" for cell in cells]
        return [_quoted(cell, delimiter) for cell in cells] if has_commas and delimiter == "," else cells

    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        file.writelines(header)
        file.writelines(join_cells([cells_of(name, rows) for name in order], delimiter) for rows in blocks)


def _own_header(source: Source, cloud: PointCloud) -> Iterator[str]:
    for line in source.layout.preamble:
        if point_count(line) is not None:
            yield f"{len(cloud)}\n"
        elif not (cloud.metadata.get("left_its_frame") and names_a_system(line) and not source.layout.is_header(line)):
            yield line


def _new_layout(suffix: str, cloud: PointCloud, columns: Columns, lost: list[str]) -> tuple[Iterator[str], Columns]:
    if suffix == ".pts":
        cloud = replace(cloud, fields=cloud.fields | eight_bit_colours(cloud.fields))
        return iter([f"{len(cloud)}\n"]), ordered_columns(cloud, lost, PTS_CONVENTIONS)
    if suffix in FIXED_COLUMNS:
        wanted = FIXED_COLUMNS[suffix]
        if not (has_colours(columns) if wanted == COLOURS else cloud.normals is not None):
            raise ValueError(f"{suffix} needs {'colours' if wanted == COLOURS else 'normals'}; write .xyz instead")
        report_unstored(cloud, list(wanted), lost)
        lost += ["the normals"] * (cloud.normals is not None and wanted != NORMALS)
        columns = {name: columns[name] for name in (*COORDINATES, *wanted)}
        if wanted == COLOURS:  # Open3D, whose format it is, has them run to 1.
            top = largest(*(columns[name] for name in COLOURS))
            if top > 1 or columns["red"].dtype.kind != "f":
                columns |= {name: columns[name] / np.float32(255 if top <= 255 else 65535) for name in COLOURS}
        return iter([]), columns
    if suffix == ".csv":
        return iter([",".join(_quoted(name, ",") for name in columns) + "\n"]), columns
    return iter([f"# {' '.join(renamed_columns(columns))}\n"] * (len(columns) > 3)), columns


def _quoted(label: str, delimiter: str) -> str:
    needs_quotes = delimiter in label or re.search(r'["\t\r\n]|^\s|\s$', label) or is_comment(label)
    if needs_quotes or (not label and delimiter == " "):
        return '"{}"'.format(" ".join(label.replace('"', '""').splitlines()))
    return label
