"""Vectors of three float64 for kernels, with the arithmetic of `Lanes`. They allocate nothing, and check no bounds."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from malca.ops.jit import kernel, subroutine
from malca.ops.lanes import LANES, Lanes, instruction, shuffle

Vector = Any
_VECTOR, _INDEX = Lanes(types.float64, 3), ir.IntType(32)


def _pack(builder: Any, numbers: list[Any]) -> Any:
    packed = ir.VectorType(ir.DoubleType(), len(numbers))(ir.Undefined)
    for lane, number in enumerate(numbers):
        packed = builder.insert_element(packed, number, _INDEX(lane))
    return packed


def _unpack(builder: Any, values: Any) -> list[Any]:
    return [builder.extract_element(values, _INDEX(lane)) for lane in range(3)]


def _entries(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Pointers to three columns of a table, from the arguments: table, row and first column."""
    kind, table = signature.args[0], context.make_array(signature.args[0])(context, builder, args[0])
    row, first = (context.cast(builder, args[place], signature.args[place], types.intp) for place in (1, 2))
    columns = (builder.add(first, first.type(step)) for step in range(3))
    return [cgutils.get_item_pointer(context, builder, kind, table, [row, column]) for column in columns]


@instruction
def vector(_typing: Any, x: Any, y: Any, z: Any) -> Any:
    return _VECTOR(*[types.float64] * 3), lambda _context, builder, _, args: _pack(builder, args)


@instruction
def parts(_typing: Any, values: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, _unpack(builder, args[0]))

    return types.UniTuple(types.float64, 3)(_VECTOR), lower


@instruction
def read(_typing: Any, table: Any, row: Any, column: Any) -> Any:
    """``table[row, column : column + 3]``."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = map(builder.load, _entries(context, builder, signature, args))
        return _pack(builder, [context.cast(builder, number, table.dtype, types.float64) for number in numbers])

    return _VECTOR(table, row, column), lower


@instruction
def write(_typing: Any, table: Any, row: Any, column: Any, values: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for entry, number in zip(_entries(context, builder, signature, args), _unpack(builder, args[3]), strict=True):
            builder.store(context.cast(builder, number, types.float64, table.dtype), entry)

    return types.void(table, row, column, _VECTOR), lower


@instruction
def inner(_typing: Any, a: Any, b: Any) -> Any:
    """The dot product."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        x, y, z = _unpack(builder, builder.fmul(*args))
        return builder.fadd(builder.fadd(x, y), z)

    return types.float64(_VECTOR, _VECTOR), lower


@instruction
def cross(_typing: Any, a: Any, b: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        (a1, a2), (b1, b2) = ([shuffle(builder, v, v, order) for order in ([1, 2, 0], [2, 0, 1])] for v in args)
        return builder.fsub(builder.fmul(a1, b2), builder.fmul(a2, b1))

    return _VECTOR(_VECTOR, _VECTOR), lower


@instruction
def in_lanes(_typing: Any, a: Any, b: Any, seventh: Any, eighth: Any) -> Any:
    """Two vectors and two numbers, side by side."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _pack(builder, [*_unpack(builder, args[0]), *_unpack(builder, args[1]), *args[2:]])

    return Lanes(types.float64, LANES)(_VECTOR, _VECTOR, types.float64, types.float64), lower


@subroutine
def direction(values: Vector) -> Vector:
    """Of unit length; zero stays zero."""
    return values * (1 / math.sqrt(max(inner(values, values), 1e-24)))


@subroutine
def rows_of(pose: np.ndarray) -> tuple:
    """The three rows of a pose's linear part, and its translation."""
    return read(pose, 0, 0), read(pose, 1, 0), read(pose, 2, 0), vector(pose[0, 3], pose[1, 3], pose[2, 3])


@subroutine
def turned(rows: tuple, values: Vector) -> Vector:
    """By the pose whose `rows_of` are given."""
    return vector(inner(rows[0], values), inner(rows[1], values), inner(rows[2], values))


@kernel
def placed(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """``(H, N, 3)`` float32: the ``points`` ``(N, 3)`` under each of the ``poses`` ``(H, 4, 4)``."""
    places = np.empty((len(poses), len(points), 3), np.float32)
    for h in range(len(poses)):
        pose, out = rows_of(poses[h]), places[h]
        for i in range(len(points)):
            write(out, i, 0, turned(pose, read(points, i, 0)) + pose[3])
    return places
