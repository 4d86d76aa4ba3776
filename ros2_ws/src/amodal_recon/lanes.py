"""Eight float32 values that a kernel computes with at once, as one SIMD vector.

They take + - * / with each other and with numbers. LLVM maps them to AVX2 or to NEON.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
Lanes = Any
_VECTOR, _INT = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
_FAST = ("contract", "nsz")


class _Type(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_TYPE = _Type()
register_model(_Type)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(emit: Callable[..., Any], result: Any = _TYPE) -> Any:
    """An intrinsic whose arguments, numbers too, reach `emit` as vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(
            _vector(context, builder, *each) for each in zip(values, signature.args, strict=True)
        ))  # fmt: skip

    return intrinsic(
        {
            1: lambda _, a: (result(a), generate),
            2: lambda _, a, b: (result(a, b), generate),
            4: lambda _, a, b, c, d: (result(a, b, c, d), generate),
        }[emit.__code__.co_argcount - 1]
    )


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _TYPE:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


def _define(symbols: tuple[Any, ...], name: str) -> None:
    work = _operation(lambda builder, a, b: getattr(builder, name)(a, b, flags=_FAST))
    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(
            lambda a, b: (lambda a, b: work(a, b)) if _TYPE in (a, b) else None
        )


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, values)


def _total(builder: Any, a: Any) -> Any:
    for step in (4, 2, 1):
        swap = ir.VectorType(_INT, LANES)([lane ^ step for lane in range(LANES)])
        a = builder.fadd(a, builder.shuffle_vector(a, a, swap))
    return builder.extract_element(a, _INT(0))


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


lanes = _operation(lambda builder, a: a)
ramp = _operation(lambda builder, a: builder.fadd(a, _VECTOR(list(map(float, range(LANES))))))
root = _operation(lambda builder, a: _call(builder, "sqrt", a))
magnitude = _operation(lambda builder, a: _call(builder, "fabs", a))
total = _operation(_total, types.float32)
if_less = _operation(_if_less)
# Both give their second argument for a NaN.
lesser = _operation(lambda builder, a, b: _if_less(builder, a, b, a, b))
greater = _operation(lambda builder, a, b: _if_less(builder, b, a, a, b))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    assert signature.args[0].dtype == types.float32 and signature.args[0].layout == "C"
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, at: Any) -> Any:
    """Eight values, from a flat index on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return _TYPE(array, at), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        builder.store(values[2], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(array, at, value), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring a flat index of any array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # read, keep, data

    return types.void(array, at), generate


def _column(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The addresses of one column in eight rows. Past the end, the last row stands in."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    rows, width = cgutils.unpack_tuple(builder, array.shape)
    first, column = (
        context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)
    )
    last, addresses = builder.sub(rows, rows.type(1)), []
    for lane in range(LANES):
        row = builder.add(first, first.type(lane))
        row = builder.select(builder.icmp_signed("<", row, last), row, last)
        addresses.append(builder.gep(array.data, [builder.add(builder.mul(row, width), column)]))
    return addresses


@intrinsic  # type: ignore[untyped-decorator]
def gather(_: Any, table: Any, first: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for lane, address in enumerate(_column(context, builder, signature, values)):
            vector = builder.insert_element(vector, builder.load(address), _INT(lane))
        return vector

    return _TYPE(table, first, column), generate


@intrinsic  # type: ignore[untyped-decorator]
def scatter(_: Any, table: Any, first: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for lane, address in enumerate(_column(context, builder, signature, values)):
            builder.store(builder.extract_element(values[3], _INT(lane)), address)

    return types.void(table, first, column, value), generate
