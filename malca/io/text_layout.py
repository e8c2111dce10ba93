"""Working out how a text file is laid out, from its lines up to the first point."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from malca.io.columns import find_coordinates

_SPREADSHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"
_COMMENT = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR})(#|//|%)")
_MISSING = re.compile(rf"|na|n/a|null|none|{_SPREADSHEET_ERROR}|-?nan\(\w*\)|-?1\.#[A-Z]+0*", re.IGNORECASE)
_DELIMITERS = (";", "\t", "|", None, ",")  # None is any white space. Of equally good ones, the first wins.
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d+|\.)?|\.\d+)([eE][-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_UNIT = re.compile(r" ?(\([^()]*\)|\[[^\[\]]*\])")
_MOST_LINES_BEFORE_POINTS = 1000


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    names: list[str] | None  # One for each cell of the first row.
    first_row: list[str]
    first_line: str
    first_line_number: int
    promised_points: int | None
    preamble: list[str]

    @property
    def has_decimal_commas(self) -> bool:
        return any("," in cell and is_number(cell) for cell in self.first_row) and not any(
            "." in cell and is_number(cell) for cell in self.first_row
        )

    def is_header(self, line: str) -> bool:
        return self.names is not None and all(name in line for name in self.names)


def split(line: str, delimiter: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    if delimiter is None:
        line = line.replace("\t", " ").strip()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))]
    except csv.Error as error:
        raise ValueError(f"cannot split the line {line[:80]!r}: {error}") from error


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def point_count(line: str) -> int | None:
    """The number on a line that holds nothing else, as in .pts."""
    word = line.strip(' \t\r\n,;"')
    return int(word) if word.isdecimal() else None


def read_layout(lines: Iterator[str]) -> tuple[Layout, Iterator[str]]:
    """Find the first line that holds three numbers, or failing that, two. Also returns the lines after it."""
    start = list(islice(lines, _MOST_LINES_BEFORE_POINTS))
    for is_flat in (False, True):
        for index, line in enumerate(start):
            if is_comment(line):
                continue
            delimiter = max(_DELIMITERS, key=lambda candidate: sum(map(is_number, split(line, candidate))))
            row = split(line, delimiter)
            numbers = sum(map(is_number, row))
            is_point = numbers >= 3 or (numbers == 2 and any(is_missing(cell) for cell in row if cell))
            if numbers == len(list(filter(None, row))) == 2 if is_flat else is_point:
                preamble = start[:index]
                _check_no_point_is_skipped(preamble, delimiter)
                count = next((count for count in map(point_count, reversed(preamble)) if count is not None), None)
                layout = Layout(
                    delimiter, _column_names(preamble, delimiter, row), row, line, index + 1, count, preamble
                )
                return layout, chain(start[index + 1 :], lines)
    raise ValueError("holds no points: found no line with numbers for x, y and z")


def _check_no_point_is_skipped(preamble: list[str], delimiter: str | None) -> None:
    for number, line in enumerate(preamble, 1):
        cells = [cell for cell in split(line, delimiter) if cell]
        numeric = sum(re.match(r"[-+\u2212]?\.?\d", cell) is not None for cell in cells)
        if numeric >= max(2, len(cells) - 1) and not is_comment(line):
            raise ValueError(f"line {number} is neither a header nor a whole point: {line.strip()[:80]!r}")


def _column_names(preamble: list[str], delimiter: str | None, row: list[str]) -> list[str] | None:
    width = max(index for index, cell in enumerate(row, 1) if cell)
    unrecognised = None
    for line in reversed(preamble):
        names = split(_UNIT.sub("", line).lstrip(" #/%"), delimiter)
        if len(names) < width:  # A header is often typed with another separator than the numbers.
            names = re.split(r"[\s,;]+", _UNIT.sub("", line).strip(" #/%\t\r\n"))
        if find_coordinates(names):
            if width <= len(names) and not any(names[len(row) :]):
                return (names + [""] * len(row))[: len(row)]
            if delimiter is None and find_coordinates(names[:3]) == names[:3]:
                return None  # Names with spaces in them cannot be matched to columns, but x, y and z come first.
            if not is_comment(line):
                raise ValueError(
                    f"the header names {len(names)} columns, but the first point has {len(row)} values. "
                    "Are commas both the separator and the decimal mark?"
                )
        elif {name.lower() for name in names} & {"lat", "latitude"} and len(names) == len(row):
            raise ValueError("holds latitudes and longitudes; project them to x, y and z in one unit of length")
        elif len(names) == len(row) and any(names) and not is_comment(line) and point_count(line) is None:
            unrecognised = unrecognised or names
    if unrecognised and sum(map(is_number, row)) > 3:
        raise ValueError(f"cannot tell the coordinates among {', '.join(unrecognised)}; name them x, y and z")
    return None
