"""Eight numbers that a kernel holds in a vector register.

Numba vectorises only long, plain loops, and a leaf's points or a layer's channels are too few. `Lanes` take arithmetic
and comparisons, with each other or with a number. LLVM splits them to suit any CPU. The functions here work in kernels
only, take C-ordered arrays by their flat index, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_INDEX = ir.IntType(32)
instruction: Callable[[Callable[..., Any]], Any] = intrinsic


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int = LANES) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    first = builder.insert_element(
        context.get_value_type(lanes)(ir.Undefined), context.cast(builder, value, kind, lanes.dtype), _INDEX(0)
    )
    return shuffle(builder, first, first, [0] * lanes.count)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    start = context.make_array(array)(context, builder, args[0]).data
    place = builder.gep(start, [context.cast(builder, args[1], signature.args[1], types.intp)])
    return builder.bitcast(place, context.get_value_type(Lanes(array.dtype)).as_pointer())


def _arithmetic(name: str) -> Callable[..., Any]:
    def apply(builder: Any, a: Any, b: Any) -> Any:
        whole = isinstance(a.type.element, ir.IntType)
        return getattr(builder, name)(a, b) if whole else getattr(builder, f"f{name}")(a, b, flags=("contract",))

    return apply


def _less(builder: Any, a: Any, b: Any) -> Any:
    return (builder.icmp_signed if isinstance(a.type.element, ir.IntType) else builder.fcmp_ordered)("<", a, b)


_BINARY: dict[Any, Callable[..., Any]] = {
    operator.add: _arithmetic("add"),
    operator.sub: _arithmetic("sub"),
    operator.mul: _arithmetic("mul"),
    operator.truediv: _arithmetic("div"),
    operator.lt: _less,
    min: lambda builder, a, b: builder.select(_less(builder, a, b), a, b),
    max: lambda builder, a, b: builder.select(_less(builder, b, a), a, b),
}


def _define(operation: Any) -> None:
    def lanes_among(a: Any, b: Any) -> Any:
        return a if isinstance(a, Lanes) else b if isinstance(b, Lanes) else None

    def result(a: Any, b: Any) -> Any:
        return lanes_among(a, b) and (Lanes(types.boolean) if operation is operator.lt else lanes_among(a, b))

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = lanes_among(*signature.args)
        both = (_as_lanes(context, builder, *each, lanes) for each in zip(args, signature.args, strict=True))
        return _BINARY[operation](builder, *both)

    type_callable(operation)(lambda _context: result)
    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(operation, *kinds)(lower)


for _operation in _BINARY:
    _define(_operation)


@instruction
def load(_typing: Any, array: Any, start: Any) -> Any:
    """The eight numbers from ``start`` on."""
    return Lanes(array.dtype)(array, start), lambda *call: call[1].load(_address(*call), align=1)


@instruction
def store(_typing: Any, array: Any, start: Any, values: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return types.void(array, start, Lanes(array.dtype)), lower


@instruction
def repeat(_typing: Any, value: Any) -> Any:
    lanes = Lanes(value)
    return lanes(value), lambda context, builder, _, args: _as_lanes(context, builder, args[0], value, lanes)


@instruction
def last(_typing: Any, values: Any) -> Any:
    return values.dtype(values), lambda _context, builder, _, args: builder.extract_element(args[0], _INDEX(LANES - 1))


@instruction
def shift(_typing: Any, before: Any, values: Any) -> Any:
    """The ``values`` one lane later, behind the last of those ``before``."""
    order = list(range(LANES - 1, 2 * LANES - 1))
    return values(values, values), lambda _context, builder, _, args: shuffle(builder, args[0], args[1], order)


@instruction
def where(_typing: Any, truths: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen(truths, chosen, chosen), lambda _context, builder, _, args: builder.select(*args)


@instruction
def flags(_typing: Any, truths: Any) -> Any:
    """A comparison's results as the bits of a number, the first lane's lowest."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.uint64(truths), lower


@instruction
def join(_typing: Any, high: Any, low: Any) -> Any:
    """The bits of two 32-bit numbers in one int64. It sorts by ``high`` first; a NaN there sorts last."""

    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        wide = ir.VectorType(ir.IntType(64), LANES)
        upper, lower = (builder.zext(builder.bitcast(each, ir.VectorType(_INDEX, LANES)), wide) for each in args)
        upper = builder.and_(upper, wide([0x7FFFFFFF] * LANES))
        return builder.or_(builder.shl(upper, wide([32] * LANES)), lower)

    return Lanes(types.int64)(high, low), lower


def _reduction(operation: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        values = args[0]
        for span in (4, 2, 1):
            partners = shuffle(builder, values, values, [lane ^ span for lane in range(LANES)])
            values = _BINARY[operation](builder, values, partners)
        return builder.extract_element(values, _INDEX(0))

    return instruction(lambda _typing, values: (values.dtype(values), lower))


total, least = _reduction(operator.add), _reduction(min)


@instruction
def ones(_typing: Any, word: Any) -> Any:
    """How many bits of a whole number are set."""
    return word(word), lambda _context, builder, _, args: builder.ctpop(args[0])


@instruction
def lowest(_typing: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""
    return word(word), lambda _context, builder, _, args: builder.cttz(args[0], cgutils.false_bit)
