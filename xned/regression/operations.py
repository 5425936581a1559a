"""The block functions behind a local polynomial's estimates and slopes."""

from collections.abc import Callable

import numpy as np

from xned.chunked.local import Operation
from xned.engine.compiling import Floats
from xned.engine.local.cubes import Cube, build_cube, smooth_cube
from xned.engine.local.fitting import fit_local_polynomial, solve_sums
from xned.engine.local.planar import build_planar_index, fit_planar
from xned.engine.local.smoother import Smoother
from xned.engine.metric import EARTH_RADIUS_KM
from xned.engine.search.index import Index
from xned.engine.search.strips import StripIndex
from xned.engine.table import Table

type Layout = Index | Cube | StripIndex


def _build_fixed_window_layout(sample: Table, smoother: Smoother) -> Cube | StripIndex | None:
    return build_cube(sample, smoother) or build_planar_index(sample, smoother)


def _compute_estimates(sample: Layout, targets: Table, smoother: Smoother, slopes: int = 0) -> Floats:
    if isinstance(sample, Cube):
        return smooth_cube(sample, targets, smoother, slopes)
    if isinstance(sample, StripIndex):
        return fit_planar(sample, targets, smoother, slopes)
    return fit_local_polynomial(sample, targets, smoother, slopes)


def _rescale_slopes(outputs: Floats, smoother: Smoother) -> Floats:
    """Convert slopes per bandwidth to slopes per coordinate unit, or per km on the sphere."""
    scale = smoother.metric.scale
    if smoother.metric.sphere:
        scale = np.r_[scale[:2] / EARTH_RADIUS_KM, scale[3:]]
    factors = np.r_[scale if smoother.degree else [], np.ones(smoother.covariates)]
    return outputs[1:] * factors[:, None, None, None]


def _compute_slopes(index: Layout, targets: Table, smoother: Smoother) -> Floats:
    return _rescale_slopes(_compute_estimates(index, targets, smoother, smoother.slope_count), smoother)


def _compute_slopes_from_sums(sums: Floats, smoother: Smoother) -> Floats:
    return _rescale_slopes(solve_sums(sums, smoother, smoother.slope_count), smoother)


def _build_operation(
    function: Callable[..., Floats], outputs: int, from_sums: Callable[[Floats, Smoother], Floats], smoother: Smoother
) -> Operation:
    """Build the Operation. A robust fit needs individual observations, so it uses neither sums nor cubes."""
    if smoother.robust:
        return Operation(function, outputs, not smoother.neighbors)
    build_layout = build_cube if smoother.neighbors else _build_fixed_window_layout
    return Operation(
        function, outputs, not smoother.neighbors, from_sums, smoother.moment_count, build_layout=build_layout
    )


def build_estimate_operation(smoother: Smoother) -> Operation:
    return _build_operation(_compute_estimates, 1, solve_sums, smoother)


def build_slope_operation(smoother: Smoother) -> Operation:
    return _build_operation(_compute_slopes, smoother.slope_count, _compute_slopes_from_sums, smoother)
