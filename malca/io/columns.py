"""Between a cloud and the named columns that files hold."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from malca.io.blocks import blocks_of, row_blocks
from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.directed import spelling_of

Columns = dict[str, np.ndarray]
COLOURS = ("red", "green", "blue")

# Spellings are compared in lower case, without punctuation. Earlier ones win.
_COORDINATE_SPELLINGS = [
    COORDINATES,
    ("easting", "northing", "elevation"),
    ("easting", "northing", "height"),
    ("easting", "northing", "z"),
    ("east", "north", "up"),
    ("points0", "points1", "points2"),
    *[tuple(pattern.format(axis) for axis in COORDINATES) for pattern in ("pos{}", "position{}", "point{}", "{}coord")],
]
_NORMAL_SPELLINGS = [NORMALS, ("normalx", "normaly", "normalz"), ("normals0", "normals1", "normals2")]
_NORMAL_SPELLINGS += [("normal0", "normal1", "normal2"), ("normx", "normy", "normz")]
_COLOUR_SPELLINGS = [COLOURS, ("r", "g", "b"), ("diffusered", "diffusegreen", "diffuseblue")]
_FIELD_SPELLINGS = {name: [(name,), (f"scalar{name}",)] for name in ("intensity", "classification")}


def find_coordinates(names: Iterable[str]) -> list[str]:
    """The three names that mean x, y and z, or none."""
    return _find(names, _COORDINATE_SPELLINGS)


def _find(names: Iterable[str], spellings: Sequence[Sequence[str]]) -> list[str]:
    # Sorted so that `x` wins over `X`.
    by_spelling = {spelling_of(name): name for name in sorted(names, key=lambda n: (-len(n), n))}
    for spelling in spellings:
        if all(word in by_spelling for word in spelling):
            return [by_spelling[word] for word in spelling]
    return []


def usual_names(names: Iterable[str]) -> dict[str, str]:
    """What a cloud calls each of a file's columns."""
    names = list(names)
    if not find_coordinates(names):
        raise ValueError(f"has no x, y and z among its fields: {', '.join(names)}")
    usual = dict(zip(find_coordinates(names), COORDINATES, strict=True))
    usual |= dict(zip(_find(names, _NORMAL_SPELLINGS), NORMALS, strict=False))
    known = dict(zip(_find(names, _COLOUR_SPELLINGS), COLOURS, strict=False))
    known |= {found: name for name, spellings in _FIELD_SPELLINGS.items() for found in _find(names, spellings)}
    usual |= {found: name for found, name in known.items() if name not in names}
    return {name: usual.get(name) or name + "_" * (name in usual.values()) for name in names}


def cloud_from_columns(columns: Columns, viewpoint: np.ndarray | None = None, **metadata: Any) -> PointCloud:
    """Find the points, normals and well-known fields by name. `columns` is emptied, to free each once it is copied."""
    names = usual_names(columns)
    fields = {usual: columns.pop(name) for name, usual in names.items()}
    points = np.column_stack([fields.pop(name) for name in COORDINATES])
    normals = np.column_stack([fields.pop(name) for name in NORMALS]) if all(n in fields for n in NORMALS) else None
    for name, values in fields.items():
        fields[name] = values.astype(values.dtype.newbyteorder("="), copy=not values.flags.owndata)
    spellings = {usual: name for name, usual in names.items()}
    return PointCloud(points, normals, viewpoint, fields, metadata | {"spellings": spellings})


def columns_from_records(records: np.ndarray) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}


def numeric_columns(cloud: PointCloud, lost: list[str], normal_names: Sequence[str] = NORMALS) -> Columns:
    """Everything numeric in the cloud, in types that every format has. Other fields are added to `lost`."""
    columns = dict(zip(COORDINATES, cloud.points.T, strict=True))
    if cloud.normals is not None:
        columns |= dict(zip(normal_names, cloud.normals.T, strict=True))
    for name, values in cloud.fields.items():
        if values.dtype.kind == "U" and np.char.isdecimal(values).all() and np.char.str_len(values).max() < 19:
            lost.append(f"the leading zeros of {name!r}")
            values = values.astype(np.int64)
        if values.dtype.kind not in "biuf" or values.dtype.itemsize > 8:
            lost.append(f"the field {name!r} of type {values.dtype}")
            continue
        code = values.dtype.str[1:]
        add_column(columns, name, values.astype({"b1": "u1", "f2": "f4"}.get(code, code), copy=False))
    return columns


def add_column(columns: Columns, name: str, values: np.ndarray) -> None:
    """Add a column, with underscores after its name if the name is taken."""
    while name in columns:
        name += "_"
    columns[name] = values


def renamed_columns(columns: Columns, rename: Callable[[str], str] | None = None) -> Columns:
    """The columns under names that headers can hold: by default, ASCII words."""
    renamed: Columns = {}
    for name, values in columns.items():
        add_column(renamed, (rename or header_word)(name), values)
    return renamed


def header_word(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).strip("_") or "field"


def flattened(columns: Columns) -> Columns:
    """Split each (N, K) column into K columns, `name_0` and so on."""
    flat: Columns = {}
    for name, values in columns.items():
        if values.ndim == 1:
            add_column(flat, name, values)
        else:
            for index, component in enumerate(values.T):
                add_column(flat, f"{name}_{index}", component)
    return flat


def cast_exactly(values: np.ndarray, dtype: Any) -> np.ndarray | None:
    """`values` as `dtype`, or None if that would change any of them."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
        # Both ways, as comparing a large integer with a float rounds the integer first.
        is_exact = all(np.array_equal(values, other, equal_nan=True) for other in (cast, cast.astype(values.dtype)))
    return cast if is_exact else None


def holds_exactly(values: np.ndarray, dtype: Any) -> bool:
    return values.dtype == dtype or all(cast_exactly(block, dtype) is not None for block in blocks_of(values))


def report_rounded(columns: Columns, lost: list[str]) -> None:
    """Add to `lost` the columns that float64 would round."""
    wide = {name: values for name, values in columns.items() if values.itemsize == 8}
    lost += [f"the last digits of {name!r}" for name, values in wide.items() if not holds_exactly(values, np.float64)]


def largest(*arrays: np.ndarray) -> float:
    """Of their values and 0, leaving out NaN."""
    return max(float(np.fmax.reduce(block, initial=0)) for array in arrays for block in blocks_of(array))


def has_colours(columns: Columns) -> bool:
    return all(name in columns and columns[name].ndim == 1 and columns[name].dtype.kind in "fiu" for name in COLOURS)


def eight_bit_colours(columns: Columns) -> Columns:
    """Red, green and blue as uint8, which is what viewers expect; nothing if they are absent or finer than that."""
    if not has_colours(columns):
        return {}
    channels = [columns[name] for name in COLOURS]
    if all(channel.dtype == np.uint8 for channel in channels):
        return dict(zip(COLOURS, channels, strict=True))
    narrow = np.empty((3, len(channels[0])), np.uint8)
    is_unit = channels[0].dtype.kind == "f" and largest(*channels) <= 1
    for step in (1 / 255,) if is_unit else (1, 257, 256):  # Programs widen 8 bits to 16 in each of these ways.
        for rows in row_blocks(*channels):
            levels = np.stack([channel[rows] for channel in channels]) / step
            if not (np.abs(levels - levels.round().clip(0, 255)) <= 1e-3).all():
                break
            narrow[:, rows] = levels.round()
        else:
            return dict(zip(COLOURS, narrow, strict=True))
    return {}
