"""A scatter-add of `Lanes` into an array, four sums at a time."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from xned.engine.lanes import WIDTH, Intrinsic, get_flat_pointer

SUMS = 4

_INT = ir.IntType(32)
_CELL = ir.VectorType(ir.DoubleType(), SUMS)


@intrinsic
def scatter_add(
    _: object,
    array: types.Type,
    indices: types.Type,
    first: types.Type,
    second: types.Type,
    third: types.Type,
    fourth: types.Type,
) -> Intrinsic:
    """Add ``first[i], second[i], third[i], fourth[i]`` to ``array.flat[indices[i]:][:SUMS]`` for each lane i."""

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        def shuffle_lanes(a: ir.Value, b: ir.Value, positions: list[int]) -> ir.Value:
            return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(positions))(positions))

        starts = builder.fptosi(arguments[1], ir.VectorType(_INT, WIDTH))
        for odd in 0, 1:
            interleaved = [i + odd + side for i in range(0, WIDTH, 2) for side in (0, WIDTH)]
            left, right = (shuffle_lanes(arguments[i], arguments[i + 1], interleaved) for i in (2, 4))
            for i in range(0, WIDTH, 2):
                start = builder.zext(builder.extract_element(starts, _INT(i + odd)), ir.IntType(64))
                cell = get_flat_pointer(context, builder, array, arguments[0], start, _CELL)
                terms = shuffle_lanes(left, right, [i, i + 1, WIDTH + i, WIDTH + i + 1])
                builder.store(builder.fadd(builder.load(cell, align=8, typ=_CELL), terms), cell, align=8)
        return context.get_dummy_value()

    return types.none(array, indices, first, second, third, fourth), lower_call
