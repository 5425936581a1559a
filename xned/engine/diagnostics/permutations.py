"""A sparse quadratic form under random permutations of its vector, eight at a time."""

import numpy as np
from scipy import sparse

from xned.engine.compiling import Floats, allocate_aligned, compile_loop
from xned.engine.lanes import MAX_WIDTH, VECTORS_PER_BATCH, WIDTH, load, splat, store_flat
from xned.engine.threads import run_jobs, split_range
from xned.errors import InputError

_MAX_VALUE_COUNT = 1 << 26  # the shuffle multiplies an index by 38 random bits in 64-bit arithmetic
_SPLITMIX_INCREMENT, _SPLITMIX_FACTOR_1, _SPLITMIX_FACTOR_2 = (
    np.uint64(word) for word in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@compile_loop
def _evaluate_forms(
    values: Floats,
    shuffled: Floats,
    row_starts: np.ndarray,
    columns: np.ndarray,
    weights: Floats,
    seeds: np.ndarray,
    interleaved: Floats,
    out: Floats,
) -> None:
    for packet in range(len(out)):
        for lane_index in range(MAX_WIDTH):
            permutation, state = shuffled[lane_index], seeds[packet, lane_index]
            # Fisher and Yates' shuffle, driven by SplitMix64. The inside-out form reads only cached entries.
            for i, value in enumerate(values):
                state += _SPLITMIX_INCREMENT
                bits = (state ^ state >> np.uint64(30)) * _SPLITMIX_FACTOR_1
                bits = (bits ^ bits >> np.uint64(27)) * _SPLITMIX_FACTOR_2
                last = np.uint64(i)
                swap_index = (bits >> np.uint64(26)) * (last + np.uint64(1)) >> np.uint64(38)
                permutation[last] = permutation[swap_index]
                permutation[swap_index] = value
        for i in range(interleaved.shape[1]):
            for lane_index in range(MAX_WIDTH):
                interleaved[lane_index // WIDTH, i, lane_index % WIDTH] = shuffled[lane_index, i]
        for vector_index in range(VECTORS_PER_BATCH):
            total = splat(0.0)
            for row in range(interleaved.shape[1]):
                row_sum = splat(0.0)
                for entry in range(row_starts[row], row_starts[row + 1]):
                    row_sum += load(interleaved, (vector_index, columns[np.uint64(entry)])) * weights[np.uint64(entry)]
                total += row_sum * load(interleaved, (vector_index, row))
            store_flat(out, packet * MAX_WIDTH + vector_index * WIDTH, total)


def compute_permuted_forms(values: Floats, matrix: sparse.csr_array, count: int, seed: tuple[int, ...]) -> Floats:
    """Return ``z @ matrix @ z`` for `count` random permutations z of `values`."""
    if len(values) > _MAX_VALUE_COUNT:
        raise InputError(
            f"permutations supports up to {_MAX_VALUE_COUNT:,} observations, not {len(values):,}. Give permutations=0."
        )
    if matrix.shape != (len(values), len(values)):
        raise ValueError(f"matrix has shape {matrix.shape}, but there are {len(values)} values.")
    out = np.empty((-(-count // MAX_WIDTH), MAX_WIDTH))
    seeds = np.random.default_rng(seed).integers(1 << 64, size=out.shape, dtype=np.uint64)
    csr_arrays = matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False), matrix.data

    def evaluate_packets(packet_slice: slice) -> None:
        shuffled, interleaved = (
            allocate_aligned(MAX_WIDTH, len(values)),
            allocate_aligned(VECTORS_PER_BATCH, len(values), WIDTH),
        )
        _evaluate_forms(values, shuffled, *csr_arrays, seeds[packet_slice], interleaved, out[packet_slice])

    run_jobs(evaluate_packets, split_range(len(out), (1 << 23) // (len(values) + matrix.nnz // 4)), "xned")
    return out.ravel()[:count]
