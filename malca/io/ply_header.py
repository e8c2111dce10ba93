"""The header of a PLY file."""

from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

TYPE_NAMES = {
    "i1": "char",
    "u1": "uchar",
    "i2": "short",
    "u2": "ushort",
    "i4": "int",
    "u4": "uint",
    "f4": "float",
    "f8": "double",
}
_TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
_TYPE_CODES |= {np.dtype(code).name: code for code in (*TYPE_NAMES, "i8", "u8", "f2")}
BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # Set for lists.

    @property
    def declaration(self) -> str:
        types = [TYPE_NAMES[dtype.str[1:]] for dtype in (self.length_dtype, self.dtype) if dtype is not None]
        return f"property {'list ' * (len(types) - 1)}{' '.join(types)} {self.name}"


@dataclass
class Element:
    name: str
    count: int
    properties: list[Property] = field(default_factory=list)

    @property
    def scalar_dtype(self) -> np.dtype:
        return np.dtype([(name, dtype) for name, dtype, length_dtype in self.properties if length_dtype is None])

    @property
    def list_names(self) -> list[str]:
        return [name for name, _, length_dtype in self.properties if length_dtype is not None]


@dataclass
class Header:
    encoding: str = ""
    comments: list[str] = field(default_factory=list)
    elements: list[Element] = field(default_factory=list)


def read_header(file: BinaryIO) -> Header:
    """Parse the header, and leave `file` at the first byte after it."""
    if file.readline(16).decode("utf-8-sig", "replace").strip() != "ply":
        raise ValueError("is not a PLY file: its first line is not 'ply'")
    header = Header()
    for raw_line in file:
        line = raw_line.decode("utf-8", "surrogateescape").strip(" \t\r\n")
        if line == "end_header":
            if not header.encoding:
                raise ValueError("the header has no format line")
            return header
        _add_line(header, line)
    raise ValueError("truncated: the header has no end_header line")


def _add_line(header: Header, line: str) -> None:
    def dtype(name: str) -> np.dtype:
        if name not in _TYPE_CODES:
            raise ValueError(f"unknown type {name!r} in the header line {line[:80]!r}")
        return np.dtype(BYTE_ORDERS[header.encoding] + _TYPE_CODES[name])

    match line.split():
        case []:
            pass
        case ["comment" | "obj_info", *_]:
            header.comments.append(line)
        case ["format", encoding, _] if encoding in BYTE_ORDERS and not header.encoding:
            header.encoding = encoding
        case ["element", name, count] if count.isdecimal() and header.encoding:
            header.elements.append(Element(name, int(count)))
        case ["property", "list", length, item, name] if header.elements and dtype(length).kind != "f":
            header.elements[-1].properties.append(Property(name, dtype(item), dtype(length)))
        case ["property", item, name] if header.elements:
            header.elements[-1].properties.append(Property(name, dtype(item)))
        case _:
            raise ValueError(f"cannot understand the header line {line[:80]!r}")
