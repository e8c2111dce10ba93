"""Parsing the rows of a text file whose layout is known."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from malca.io.errors import check_holds
from malca.io.records import BLOCK_ROWS
from malca.io.text_layout import Layout, is_comment, is_missing, is_number, point_count, split


def read_rows(lines: Iterator[str], layout: Layout) -> list[np.ndarray]:
    """One array for each column: float64, with NaN for empty cells, or strings where the first row has text."""
    parser = _Parser(layout)
    lines, number, blocks = chain([layout.first_line], lines), layout.first_line_number, []
    while block := list(islice(lines, BLOCK_ROWS)):
        blocks.append(parser.parse_block(block, number))
        number += len(block)
    columns = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
    if parser.promised_points is not None:
        check_holds(parser.promised_points, len(columns[0]), "points")
        if parser.promised_points != len(columns[0]):
            raise ValueError(f"its count line says {parser.promised_points:,} points, but it holds {len(columns[0]):,}")
    return columns


class _Parser:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.is_text = [not (is_number(cell) or is_missing(cell)) for cell in layout.first_row]
        self.promised_points = layout.promised_points
        self.decimal_marks: set[str] = set()

    def parse_block(self, lines: list[str], first_number: int) -> list[np.ndarray]:
        # NumPy is ten times faster on a block of nothing but numbers; any other is read, or blamed, line by line.
        text = "".join(lines)
        marks = self.decimal_marks | {mark for mark in ".," if mark != self.layout.delimiter and mark in text}
        if not any(self.is_text) and len(marks) < 2 and text.strip():
            plain = text.replace(",", ".").split("\n") if "," in marks and self.layout.delimiter != "," else lines
            with suppress(ValueError):
                matrix = np.loadtxt(plain, delimiter=self.layout.delimiter, comments=None, ndmin=2)
                if matrix.shape[1] == len(self.is_text):
                    self.decimal_marks = marks
                    return list(matrix.T)
        rows = [row for number, line in enumerate(lines, first_number) if (row := self._parse_line(line, number))]
        return [
            np.array([row[index] for row in rows], str if is_text else np.float64)
            for index, is_text in enumerate(self.is_text)
        ]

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
