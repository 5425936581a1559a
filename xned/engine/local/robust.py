"""The moments of a robust local polynomial: each window is listed once, and then reweighted in place."""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, compile_variants
from xned.engine.lanes import WIDTH, allocate_stack, load, store
from xned.engine.local.moments import Weights, Windows, fill_design, iterate_weights
from xned.engine.local.reweighting import WindowRows, compute_reweighted_moments
from xned.engine.local.smoother import count_terms
from xned.engine.metric import compute_tangent_frame


@compile_variants
def _build_robust_loop(axes: int, sphere: bool, degree: int, covariates: int) -> Callable[..., None]:
    columns, terms = axes + covariates, count_terms(axes - sphere, degree, covariates)
    size = terms * (terms + 3) // 2

    def run_loop(
        listed: Weights,
        points: Floats,
        values: Floats,
        targets: Floats,
        scale: Floats,
        loss: int,
        tuning_constant: float,
        rows: WindowRows,
        moments: Floats,
        scales: Floats,
    ) -> None:
        center, offset, design = allocate_stack(columns), allocate_stack(columns), allocate_stack(terms)
        sums = allocate_stack(size)
        for packet in range(len(moments)):
            for column in range(columns):
                center[column] = load(targets, (column, packet))
            unused = center[0]
            frame = compute_tangent_frame(center, scale[0]) if sphere else (unused, unused, unused, unused, unused)
            for slice_index in range(len(values)):
                start = listed.spans[packet, slice_index, 0]
                count = listed.spans[packet, slice_index, 1] - start
                for row in range(count):
                    site = listed.sites[start + row]
                    for column in range(columns):
                        offset[column] = points[column, site] - center[column]
                    fill_design(design, offset, frame, scale, axes, sphere, degree, covariates)
                    for a in range(terms):
                        store(rows.design, (row, a), design[a])
                    store(rows.values, (row,), values[slice_index, site])
                    store(rows.weights, (row,), load(listed.weights, (start + row,)))
                store(
                    scales,
                    (packet, slice_index),
                    compute_reweighted_moments(
                        rows, count, terms, loss, tuning_constant, moments[packet, slice_index], sums, design
                    ),
                )

    return run_loop


def compute_robust_moments(windows: Windows) -> tuple[Floats, Floats]:
    """Return the moments under the robust weights, and the local scales as (slices, packets, WIDTH)."""
    smoother, index = windows.smoother, windows.sample
    metric, values, loss = smoother.metric, index.values[windows.batch_slice], smoother.robust
    assert loss is not None
    run_loop = _build_robust_loop(metric.axis_count, metric.sphere, smoother.degree, smoother.covariates)
    shape = len(windows.groups), len(values)
    moments, scales = np.empty((*shape, smoother.moment_count, WIDTH)), np.empty((*shape, WIDTH))
    kernel_only = windows._replace(smoother=smoother._replace(degree=0, covariates=0))
    for packet_slice, listed in iterate_weights(kernel_only, np.ones((*shape, 1, WIDTH))):
        rows = WindowRows.empty(int(np.diff(listed.spans).max()), smoother.term_count, loss)
        inputs = index.tree.points, values, np.ascontiguousarray(windows.points[:, packet_slice]), metric.scale
        run_loop(listed, *inputs, loss.code, loss.tuning_constant, rows, moments[packet_slice], scales[packet_slice])
    return moments, scales.swapaxes(0, 1)
