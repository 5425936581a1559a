"""`binned=True`: the estimate on a grid from linearly binned observations."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
import xarray as xr

from xned.chunked.reduce import add_summaries, reduce_rows
from xned.engine.compiling import Floats
from xned.engine.local.lattice import LatticeAxis, bin_linearly, plan_lattice
from xned.engine.local.smoother import Smoother
from xned.engine.local.stencils import smooth_lattice
from xned.labelled.observations import collect_dims
from xned.labelled.sample import Sample
from xned.labelled.targets import Targets, check_result_size

_MAX_NODE_COUNT = 1 << 26  # in the lattices of one block of slices: 1 GB of bins


def _estimate_on_grid(bins: Floats, lattice_axes: Sequence[LatticeAxis], smoother: Smoother) -> Floats:
    return smooth_lattice(bins, lattice_axes, smoother).reshape(len(bins), -1).T[..., None]


def compute_binned_estimate(sample: Sample, targets: Targets, smoother: Smoother) -> xr.Variable | None:
    """Return the binned estimate, or None unless `targets` is an in-memory grid for which binning is faster."""
    axes, (slices, groups) = targets.table.coordinates, sample.observations.split_batch_dims()
    if groups or any(axis.ndim > 1 or axis.chunks for axis in axes) or collect_dims(axes) != set(targets.dims):
        return None
    if sum(axis.ndim for axis in axes) != len(targets.dims):
        return None
    blocks = replace(sample.get_blocks(), sphere=False)
    lattice_axes = plan_lattice([np.atleast_1d(axis.values) for axis in axes], smoother, blocks.row_count)
    block_slice_count = prod(max(sizes) for sizes in blocks.chunks[: blocks.batch_axes])
    if (
        lattice_axes is None
        or not 0 < block_slice_count * prod(lattice_axis.nodes for lattice_axis in lattice_axes) <= _MAX_NODE_COUNT
    ):
        return None
    sizes = {dim: size for axis in axes[::-1] for dim, size in axis.sizes.items()}
    check_result_size(prod(sizes.values()), block_slice_count, lazy=False)
    bin_block = functools.partial(bin_linearly, lattice_axes=lattice_axes, sphere=smoother.metric.sphere)
    finalize = functools.partial(_estimate_on_grid, lattice_axes=lattice_axes, smoother=smoother)
    estimates = reduce_rows(blocks, bin_block, add_summaries, finalize, prod(sizes.values()))
    return xr.Variable((*sizes, *slices), estimates.reshape(*sizes.values(), *estimates.shape[1:]))
