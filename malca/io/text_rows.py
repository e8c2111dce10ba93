"""Parsing the rows of a text file whose layout is known."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from malca.io.blocks import TEXT_ROWS
from malca.io.errors import check_holds
from malca.io.text_cells import Spelling
from malca.io.text_layout import Layout, is_comment, is_missing, is_number, point_count, split


def read_rows(
    lines: Iterator[str], layout: Layout, coordinates: Collection[int]
) -> tuple[dict[int, np.ndarray], dict[int, Spelling]]:
    """By their positions: the coordinates as float64, with NaN for empty cells, and the other columns."""
    parser = _Parser(layout, coordinates)
    lines, number, count = chain([layout.first_line], lines), layout.first_line_number, 0
    numbers = {index: np.empty(0) for index in coordinates}
    others = {index: Spelling() for index in range(len(layout.first_row)) if index not in numbers}
    while block := list(islice(lines, TEXT_ROWS)):
        columns = parser.parse_block(block, number)
        number += len(block)
        for index, column in enumerate(columns):
            if index in numbers:
                numbers[index].resize(count + len(column), refcheck=False)
                numbers[index][count:] = column
            else:
                others[index].add(list(map(str.strip, column)))
        count += len(columns[0]) if columns else 0
    if parser.promised_points is not None:
        check_holds(parser.promised_points, count, "points")
        if parser.promised_points != count:
            raise ValueError(f"its count line says {parser.promised_points:,} points, but it holds {count:,}")
    if parser.decimal_marks == {"."}:
        for other in others.values():  # Among decimal points, 1,234 is no number that can be trusted.
            other.is_code |= other.has_comma
    return numbers, others


class _Parser:
    def __init__(self, layout: Layout, coordinates: Collection[int]) -> None:
        self.layout = layout
        self.is_text = [index not in coordinates for index in range(len(layout.first_row))]
        self.dtype = np.dtype([("", object if is_text else np.float64) for is_text in self.is_text])
        self.promised_points = layout.promised_points
        self.decimal_marks: set[str] = set()

    def parse_block(self, lines: list[str], first_number: int) -> list[Any]:
        # NumPy is ten times faster on a block of nothing but points; any other is read, or blamed, line by line.
        text = "".join(lines)
        marks = self.decimal_marks | {mark for mark in ".," if mark != self.layout.delimiter and mark in text}
        has_commas = "," in marks and self.layout.delimiter != ","
        may_hide_comment = self.is_text[0] and any(map(is_comment, lines))
        if len(marks) < 2 and text.strip() and '"' not in text and "\x1a" not in text and not may_hide_comment:
            commas: Any = {at: _comma_float for at, is_text in enumerate(self.is_text) if has_commas and not is_text}
            with suppress(ValueError):
                records = np.loadtxt(
                    lines, self.dtype, None, self.layout.delimiter, commas or None, ndmin=1, encoding=None
                )
                self.decimal_marks = marks
                return [records[name] for name in self.dtype.names or ()]
        rows = [row for number, line in enumerate(lines, first_number) if (row := self._parse_line(line, number))]
        return list(zip(*rows, strict=True))

    def _parse_line(self, line: str, number: int) -> list[float | str]:
        """The line's values; none for a line that is not meant as a point."""
        if is_comment(line):
            return []
        if self.promised_points is not None and (count := point_count(line)) is not None:
            self.promised_points += count  # The next scan of a .pts file.
            return []
        cells, width = split(line.rstrip("\x1a"), self.layout.delimiter), len(self.is_text)
        if not any(cells) or cells == self.layout.names:
            return []
        if any(cells[width:]) or any(self.layout.first_row[len(cells) :]):
            raise ValueError(
                f"truncated or damaged: line {number} has {len(cells)} values, "
                f"but line {self.layout.first_line_number} has {width}"
            )
        cells += [""] * (width - len(cells))
        return [
            cell if is_text else self._parse_number(cell, number)
            for cell, is_text in zip(cells, self.is_text, strict=False)
        ]

    def _parse_number(self, cell: str, number: int) -> float:
        if not is_number(cell):
            if is_missing(cell):
                return np.nan
            raise ValueError(f"line {number}: {cell[:40]!r} is not a plain number")
        self.decimal_marks.update(mark for mark in ".," if mark in cell)
        if len(self.decimal_marks) > 1:
            raise ValueError(
                f"line {number}: {cell!r} is ambiguous, as the numbers mix points and commas. "
                "Save them with one decimal mark and no thousands separators"
            )
        return float(cell.replace(",", "."))


def _comma_float(cell: str) -> float:
    return float(cell.replace(",", "."))
