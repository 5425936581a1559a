"""The local solve compiled for one design, so that its loops unroll and its workspace stays in registers."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from xned.engine.compiling import Floats, allocate_aligned, compile_variants
from xned.engine.lanes import WIDTH, Intrinsic, store
from xned.engine.local.smoother import Smoother, count_terms
from xned.engine.local.solve import (
    FACTOR_COUNT,
    build_design_blocks,
    compute_estimate,
    get_distance2,
    orthogonalize_terms,
    solve_moments,
)


@intrinsic(prefer_literal=True)
def _allocate_stack_matrix(_: object, rows: types.Type, columns: types.Type) -> Intrinsic:
    """Allocate an array of (rows, columns, WIDTH) floats on the stack. Both sizes must be constants."""
    array_type, shape = types.Array(types.float64, 3, "C"), (rows.literal_value, columns.literal_value, WIDTH)

    def lower_call(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        slots = cgutils.alloca_once(builder, ir.ArrayType(ir.VectorType(ir.DoubleType(), WIDTH), shape[0] * shape[1]))
        array, to_constant = context.make_array(array_type)(context, builder), cgutils.intp_t
        context.populate_array(
            array,
            data=builder.bitcast(slots, ir.DoubleType().as_pointer()),
            shape=[to_constant(size) for size in shape],
            strides=[to_constant(stride) for stride in np.empty(shape).strides],
            itemsize=8,
            meminfo=None,
        )
        return array._getvalue()

    return array_type(rows, columns), lower_call


@compile_variants
def _build_solve_loop(dimensions: int, degree: int, covariates: int) -> Callable[..., None]:
    terms, blocks = count_terms(dimensions, degree, covariates), build_design_blocks(dimensions, degree, covariates)
    columns = 2 * terms + 1

    def solve_unguarded(moments: Floats, out: Floats, distances2: Floats, needs_guard: np.ndarray) -> None:
        system, factors = _allocate_stack_matrix(terms, columns), _allocate_stack_matrix(FACTOR_COUNT, terms)
        for packet in range(moments.shape[0]):
            for slice_index in range(moments.shape[1]):
                sums = moments[packet, slice_index]
                if not orthogonalize_terms(sums, blocks, False, system, factors):
                    needs_guard[packet, slice_index] = True
                    continue
                store(out, (slice_index, packet), compute_estimate(sums, factors)[0])
                if len(distances2):
                    store(distances2, (packet, slice_index), get_distance2(factors))

    return solve_unguarded


def solve_estimates(moments: Floats, smoother: Smoother, distances2: Floats | None = None) -> Floats:
    """Return the same result as `solve_moments` without slopes, which it calls for the systems that need the guard."""
    padded = allocate_aligned(moments.shape[1], moments.shape[0] + 2, WIDTH)  # a power of two causes cache conflicts
    out = padded[None, :, :-2]
    needs_guard = np.zeros(moments.shape[:2], bool)
    solve_unguarded = _build_solve_loop(smoother.metric.dimension_count, smoother.degree, smoother.covariates)
    solve_unguarded(moments, padded, np.empty((0, 0, WIDTH)) if distances2 is None else distances2, needs_guard)
    if needs_guard.any():
        guarded_distances2 = np.empty((needs_guard.sum(), 1, WIDTH))
        estimates = solve_moments(moments[needs_guard][:, None], smoother.design_blocks, 0, None, guarded_distances2)
        out[0].swapaxes(0, 1)[needs_guard] = estimates[0, 0]
        if distances2 is not None:
            distances2[needs_guard] = guarded_distances2[:, 0]
    return out
