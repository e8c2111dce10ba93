"""Between a cloud and the named columns that files hold."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from malca.io.cloud import COORDINATES, NORMALS, PointCloud
from malca.io.precision import coordinate_dtype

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
_COLOUR_SPELLINGS = [COLOURS, ("r", "g", "b"), ("diffusered", "diffusegreen", "diffuseblue")]
_FIELD_SPELLINGS = {name: [(name,), (f"scalar{name}",)] for name in ("intensity", "classification")}


def find_coordinates(names: Iterable[str]) -> list[str]:
    """The three names that mean x, y and z, or none."""
    return _find(names, _COORDINATE_SPELLINGS)


def _find(names: Iterable[str], spellings: Sequence[Sequence[str]]) -> list[str]:
    # Sorted so that `x` wins over `X`.
    by_spelling = {re.sub(r"[\W_]", "", name.lower()): name for name in sorted(names, key=lambda n: (-len(n), n))}
    for spelling in spellings:
        if all(word in by_spelling for word in spelling):
            return [by_spelling[word] for word in spelling]
    return []


def cloud_from_columns(columns: Columns, viewpoint: np.ndarray | None = None, **metadata: Any) -> PointCloud:
    """Find the points, normals and well-known fields by name. The result shares no memory with `columns`."""
    remaining = dict(columns)
    coordinate_names = find_coordinates(remaining)
    if not coordinate_names:
        raise ValueError(f"has no x, y and z among its fields: {', '.join(columns)}")
    points = np.column_stack([remaining.pop(name) for name in coordinate_names])
    normal_columns = [remaining.pop(name) for name in _find(remaining, _NORMAL_SPELLINGS)]
    renamed = dict(zip(_find(remaining, _COLOUR_SPELLINGS), COLOURS, strict=False))
    renamed |= {found: name for name, spellings in _FIELD_SPELLINGS.items() for found in _find(remaining, spellings)}
    fields = {}
    for name, values in remaining.items():
        usual_name = renamed.get(name, name)
        fields[name if usual_name in remaining else usual_name] = values.astype(values.dtype.newbyteorder("="))
    return PointCloud(points, np.column_stack(normal_columns) if normal_columns else None, viewpoint, fields, metadata)


def columns_from_records(records: np.ndarray) -> Columns:
    return {name: records[name] for name in records.dtype.names or ()}


def numeric_columns(cloud: PointCloud, lost: list[str], normal_names: Sequence[str] = NORMALS) -> Columns:
    """Everything numeric in the cloud, in types that every format has. Other fields are added to `lost`."""
    columns = dict(zip(COORDINATES, cloud.points.astype(coordinate_dtype(cloud), copy=False).T, strict=True))
    if cloud.normals is not None:
        columns |= dict(zip(normal_names, cloud.normals.T, strict=True))
    for name, values in cloud.fields.items():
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


def as_doubles(columns: Columns, lost: list[str]) -> Columns:
    """The columns as float64. Those that this rounds are added to `lost`."""
    lost += [f"the last digits of {name!r}" for name, values in columns.items() if cast_exactly(values, "f8") is None]
    return {name: values.astype(np.float64, copy=False) for name, values in columns.items()}


def eight_bit_colours(columns: Columns) -> Columns:
    """Red, green and blue as uint8, which is what viewers expect; nothing if they are absent or finer than that."""
    if not all(name in columns and columns[name].ndim == 1 and columns[name].dtype.kind in "fiu" for name in COLOURS):
        return {}
    colours = np.stack([columns[name] for name in COLOURS])
    if colours.dtype.kind == "f" and colours.max() <= 1:
        levels = np.round(colours * 255)
        colours = levels if np.allclose(levels, colours * 255, atol=1e-3, rtol=0) else colours
    for step in (1, 257, 256):  # Programs widen 8 bits to 16 in each of these ways.
        if (narrow := cast_exactly(colours / step, np.uint8)) is not None:
            return dict(zip(COLOURS, narrow, strict=True))
    return {}
