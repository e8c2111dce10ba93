"""The columns of a text file that are not coordinates: their values, and how to spell each again as it was."""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from malca.io.text_layout import is_missing

_LEADING_ZERO = re.compile(r"^[-+]?0\d+$", re.MULTILINE)
_DECIMALS = re.compile(r"-?\d+\.(\d+)(e[-+]\d+)?")
_FLOAT_DIGITS = 17


class Run(NamedTuple):
    """A block of cells: their values, and a format that gives their text, or else the text itself, packed."""

    values: np.ndarray | None  # None for labels.
    spelling: str | bytes
    length: int


@dataclass
class Spelling:
    """How a column was written. It applies for as long as the column has the same values."""

    runs: list[Run] = field(default_factory=list)
    has_comma: bool = False
    is_code: bool = False  # Whether it only looks like numbers, as 000123 does.
    is_numeric: bool = True
    is_rounded: bool = False  # Whether a cell has more digits than its value.

    def add(self, cells: list[str]) -> None:
        text = "\n".join(cells)
        values = numbers_of(cells, text)
        self.is_numeric &= values is not None
        form = None if values is None else _format_of(values, cells[0])
        self.has_comma |= values is not None and "," in text
        if values is not None and form and "\n".join(_spelled(values, form)) == text:
            self.runs.append(Run(_narrowed(values), form, len(cells)))
            return
        self.is_code |= _LEADING_ZERO.search(text) is not None
        if values is not None and values.dtype.kind == "f":
            self.is_rounded |= re.search(rf"[1-9]([.,]?\d){{{_FLOAT_DIGITS - 1}}}\d*[1-9]", text) is not None
        self.runs.append(Run(values, zlib.compress(text.encode("utf-8", "surrogateescape"), 1), len(cells)))

    def take_values(self, as_labels: bool) -> np.ndarray:
        """The whole column, which the runs then no longer hold."""
        parts = [run.values for run in self.runs if run.values is not None]
        if as_labels:
            values = np.concatenate([np.array(self._cells(run, run.values), str) for run in self.runs])
        else:
            kinds = {part.dtype.kind for part in parts}
            dtype = (
                np.float64 if "f" in kinds else np.uint64 if "u" in kinds else np.result_type(*{p.dtype for p in parts})
            )
            values = np.concatenate(parts, dtype=dtype, casting="unsafe")
            if len(kinds) > 1:  # Whole numbers become floats, which may not spell them.
                self.runs = [self._packed(run) for run in self.runs]
        self.runs = [run._replace(values=None) for run in self.runs]
        return values

    def as_labels(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([np.array(cells, str) for cells in self.cells(values)])

    def cells(self, values: np.ndarray) -> Iterator[list[str] | None]:
        """The text of each run; None for one whose values have changed."""
        start = 0
        for run in self.runs:
            block = values[start : (start := start + run.length)]
            if run.spelling == "%d" and not np.isfinite(block).all():
                yield None
                continue
            cells = self._cells(run, block)
            parsed = numbers_of(cells, "\n".join(cells))
            is_same = parsed is not None and np.array_equal(parsed, block, equal_nan=True)
            yield cells if is_same else None

    def _cells(self, run: Run, values: np.ndarray | None) -> list[str]:
        if isinstance(run.spelling, bytes):
            return zlib.decompress(run.spelling).decode("utf-8", "surrogateescape").split("\n")
        assert values is not None
        return list(_spelled(values, run.spelling))

    def _packed(self, run: Run) -> Run:
        if run.values is None or run.values.dtype.kind == "f":
            return run
        self.is_rounded |= bool(np.abs(run.values.astype(np.float64)).max() > 2**53)
        return run._replace(spelling=zlib.compress("\n".join(self._cells(run, run.values)).encode(), 1))


def numbers_of(cells: list[str], text: str) -> np.ndarray | None:
    """Integers if all are, else floats, with NaN for missing values; None if any is a label."""
    if "_" in text or not text.isascii():  # Python would read 1_000, and the digits of other scripts.
        return None
    for dtype in (np.int64, np.uint64):
        with suppress(ValueError, OverflowError):
            return np.array(cells, dtype)
    plain = text.replace(",", ".").split("\n") if "," in text else cells
    with suppress(ValueError):
        return np.array(plain, np.float64)
    with suppress(ValueError):
        return np.array(["nan" if is_missing(cell) else cell for cell in plain], np.float64)
    return None


def _format_of(values: np.ndarray, first_cell: str) -> str:
    match = _DECIMALS.fullmatch(first_cell) if values.dtype.kind == "f" else None
    if match and (match[2] or len(match[1]) < 13 or str(values[0]) != first_cell):
        return f"%.{len(match[1])}{'e' if match[2] else 'f'}"
    return "%s" if values.dtype.kind == "f" else "%d"


def _spelled(values: np.ndarray, form: str) -> Iterator[str]:
    return map(form.__mod__, values.tolist())


def _narrowed(values: np.ndarray) -> np.ndarray:
    """Small whole numbers, such as colours, in little memory until the cloud is complete."""
    return (
        values.astype(np.int16)
        if values.dtype == np.int64 and -(2**15) <= values.min() <= values.max() < 2**15
        else values
    )
