"""A numba SIMD vector type, with one float for each target in a packet.

Arithmetic on `Lanes` becomes the CPU's vector instructions. Loops are therefore written as if for one target, may
branch on options, and have no remainders or horizontal sums. No result may depend on the number of lanes.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
MAX_WIDTH = 8
WIDTH = MAX_WIDTH if "+avx512f" in _FEATURES else 4  # more would not fit the loops' sums in registers
VECTORS_PER_BATCH = (
    MAX_WIDTH // WIDTH
)  # vectors in a batch of `MAX_WIDTH` lanes, for results that must not depend on the CPU
# These exist in compiled code only.
type Lanes = Any
type Mask = Any
type Stack = Any
type Intrinsic = tuple[Signature, Callable[..., ir.Value]]

_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_WORDS = ir.VectorType(ir.IntType(64), WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_FUSED = ("contract",)


class LanesType(types.Type):
    pass


class MaskType(types.Type):
    pass


_lanes, _mask = LanesType("Lanes"), MaskType("Mask")
register_model(LanesType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _DOUBLES))
register_model(MaskType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _BITS))


def _broadcast_scalar(context: BaseContext, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type) -> ir.Value:
    if value_type in (_lanes, _mask):
        return value
    scalar = context.cast(builder, value, value_type, types.float64)
    first = builder.insert_element(_DOUBLES(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _make_lowering(emit_code: Callable[..., ir.Value]) -> Callable[..., ir.Value]:
    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vectors = [_broadcast_scalar(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True)]
        return emit_code(builder, *vectors)

    return lower_call


def _register_operators(
    operators: list[Callable[..., object]], operand: types.Type, result: types.Type, emit_code: Callable[..., ir.Value]
) -> None:
    value_type = type(operand)
    for function in operators:
        type_callable(function)(lambda _: lambda a, b: result if operand in (a, b) else None)
        for pair in (value_type, value_type), (value_type, types.Number), (types.Number, value_type):
            lower_builtin(function, *pair)(_make_lowering(emit_code))


_register_operators(
    [operator.add, operator.iadd], _lanes, _lanes, lambda builder, a, b: builder.fadd(a, b, flags=_FUSED)
)
_register_operators(
    [operator.sub, operator.isub], _lanes, _lanes, lambda builder, a, b: builder.fsub(a, b, flags=_FUSED)
)
_register_operators(
    [operator.mul, operator.imul], _lanes, _lanes, lambda builder, a, b: builder.fmul(a, b, flags=_FUSED)
)
_register_operators([operator.truediv, operator.itruediv], _lanes, _lanes, lambda builder, a, b: builder.fdiv(a, b))
_register_operators([operator.lt], _lanes, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_register_operators([operator.le], _lanes, _mask, lambda builder, a, b: builder.fcmp_ordered("<=", a, b))
_register_operators([operator.gt], _lanes, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_register_operators([operator.ge], _lanes, _mask, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_register_operators([operator.eq], _lanes, _mask, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_register_operators([operator.and_, operator.iand], _mask, _mask, lambda builder, a, b: builder.and_(a, b))
_register_operators([operator.or_, operator.ior], _mask, _mask, lambda builder, a, b: builder.or_(a, b))


def _call_llvm_intrinsic(builder: ir.IRBuilder, name: str, return_type: ir.Type, vector: ir.Value) -> ir.Value:
    value_type = ir.FunctionType(return_type, [_DOUBLES])
    function = cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, [vector])


def _pack_mask(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.bitcast(mask, ir.IntType(WIDTH))


@intrinsic
def splat(_: object, value: types.Type) -> Intrinsic:
    """Broadcast a number to every lane."""
    return _lanes(value), _make_lowering(lambda builder, vector: vector)


@intrinsic
def where(_: object, mask: types.Type, if_true: types.Type, if_false: types.Type) -> Intrinsic:
    return _lanes(mask, if_true, if_false), _make_lowering(lambda builder, m, a, b: builder.select(m, a, b))


@intrinsic
def minimum(_: object, a: types.Type, b: types.Type) -> Intrinsic:
    """Return the lane-wise minimum, or `b` where either is NaN."""
    return _lanes(a, b), _make_lowering(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))


@intrinsic
def maximum(_: object, a: types.Type, b: types.Type) -> Intrinsic:
    """Return the lane-wise maximum, or `b` where either is NaN."""
    return _lanes(a, b), _make_lowering(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))


@intrinsic
def sqrt(_: object, value: types.Type) -> Intrinsic:
    return _lanes(value), _make_lowering(
        lambda builder, vector: _call_llvm_intrinsic(builder, "sqrt", _DOUBLES, vector)
    )


@intrinsic
def floor(_: object, value: types.Type) -> Intrinsic:
    return _lanes(value), _make_lowering(
        lambda builder, vector: _call_llvm_intrinsic(builder, "floor", _DOUBLES, vector)
    )


@intrinsic
def abs_lanes(_: object, value: types.Type) -> Intrinsic:
    return _lanes(value), _make_lowering(
        lambda builder, vector: _call_llvm_intrinsic(builder, "fabs", _DOUBLES, vector)
    )


@intrinsic
def any_lane(_: object, mask: types.Type) -> Intrinsic:
    zero = ir.IntType(WIDTH)(0)
    return types.boolean(mask), _make_lowering(
        lambda builder, m: builder.icmp_unsigned("!=", _pack_mask(builder, m), zero)
    )


@intrinsic
def extract_lane(_: object, value: types.Type, index: types.Type) -> Intrinsic:
    """Extract the lane at `index`."""
    return types.float64(value, types.intp), lambda context, builder, _, pair: builder.extract_element(*pair)


def _get_row_pointer(
    context: BaseContext, builder: ir.IRBuilder, value_type: types.Type, array: ir.Value, index: ir.Value
) -> ir.Value:
    indices = [*cgutils.unpack_tuple(builder, index), context.get_constant(types.intp, 0)]
    view = context.make_array(value_type)(context, builder, array)
    first = cgutils.get_item_pointer(
        context, builder, value_type, view, indices, boundscheck=context.enable_boundscheck
    )
    return builder.bitcast(first, _DOUBLES.as_pointer())


@intrinsic
def load(_: object, array: types.Type, index: types.Type) -> Intrinsic:
    """``array[*index, :]``, of a C-ordered array whose last axis has `WIDTH` floats."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_get_row_pointer(context, builder, array, *arguments), align=8, typ=_DOUBLES)

    return _lanes(array, types.UniTuple(types.intp, array.ndim - 1)), lower_call


def get_flat_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    value_type: types.Type,
    array: ir.Value,
    start: ir.Value,
    vector: ir.VectorType = _DOUBLES,
) -> ir.Value:
    """Emit a pointer to the vector that begins at the flat index `start`."""
    view = context.make_array(value_type)(context, builder, array)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, builder.add(start, start.type(vector.count - 1)), view.nitems)
    return builder.bitcast(builder.gep(view.data, [start]), vector.as_pointer())


@intrinsic
def load_flat(_: object, array: types.Type, start: types.Type) -> Intrinsic:
    """``array[start : start + WIDTH]``, of a flat array."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(get_flat_pointer(context, builder, array, *arguments), align=8, typ=_DOUBLES)

    return _lanes(array, types.intp), lower_call


@intrinsic
def store_flat(_: object, array: types.Type, start: types.Type, value: types.Type) -> Intrinsic:
    """``array[start : start + WIDTH] = value``."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        builder.store(arguments[2], get_flat_pointer(context, builder, array, *arguments[:2]), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _lanes), lower_call


@intrinsic
def get_lane_indices(_: object) -> Intrinsic:
    """Return the index of each lane."""
    return _lanes(), lambda *_: _DOUBLES([float(lane) for lane in range(WIDTH)])


@intrinsic
def store(_: object, array: types.Type, index: types.Type, value: types.Type) -> Intrinsic:
    """``array[*index, :] = value``."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        vector = _broadcast_scalar(context, builder, arguments[2], value)
        builder.store(vector, _get_row_pointer(context, builder, array, *arguments[:2]), align=8)
        return context.get_dummy_value()

    return types.none(array, types.UniTuple(types.intp, array.ndim - 1), value), lower_call


@intrinsic(prefer_literal=True)
def allocate_stack(_: object, size: types.Type) -> Intrinsic:
    """Allocate `size` vectors on the stack, indexed like a list. The compiler keeps a short array in registers."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        slots = cgutils.alloca_once(builder, ir.ArrayType(_DOUBLES, size.literal_value))
        return builder.bitcast(slots, _DOUBLES.as_pointer())

    return types.CPointer(_lanes)(size), lower_call


@intrinsic
def exponent_from_low_bits(_: object, value: types.Type) -> Intrinsic:
    """Return the floats whose exponent field is the low bits of `value`."""

    def emit_code(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        return builder.bitcast(builder.shl(builder.bitcast(vector, _WORDS), _WORDS([52] * WIDTH)), _DOUBLES)

    return _lanes(value), _make_lowering(emit_code)


@intrinsic
def extract_exponent(_: object, value: types.Type) -> Intrinsic:
    """Return the biased exponents of positive floats."""

    def emit_code(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        field = builder.lshr(builder.bitcast(vector, _WORDS), _WORDS([52] * WIDTH))
        return builder.sitofp(builder.trunc(field, ir.VectorType(ir.IntType(32), WIDTH)), _DOUBLES)

    return _lanes(value), _make_lowering(emit_code)
