"""Small-ball probabilities of a sample of curves, which determine the convergence rate of a regression on them."""

import reprlib
from collections.abc import Collection, Mapping

import numpy as np
import xarray as xr

from xned.chunked.reduce import compute_together
from xned.curves.asymptotics import EXPONENT_NEIGHBORS, estimate_inverse_exponents
from xned.curves.embedding import format_metric, read_metric
from xned.curves.estimator import read_distance
from xned.curves.metrics import L2, MetricLike, Precomputed
from xned.curves.reading import flatten_curves, read_curves
from xned.curves.training_curves import ColumnLayout, EmbeddedCurves, HoldOutRule, NeighborBatch, TrainingCurves
from xned.engine.compiling import Floats, Integers
from xned.engine.curves.cloud import Cloud
from xned.engine.curves.fitting import CloudSmoother
from xned.engine.metric import TIE_TOLERANCE
from xned.errors import InputError
from xned.labelled.aliases import QuantityLike, VariableLike
from xned.labelled.numbers import read_real_option
from xned.labelled.results import attach_unit, build_dataset
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit

_MAX_CURVE_COUNT = 2048  # bounds the pairwise distance matrix to 32 MiB
_DEFAULT_RADIUS_COUNT = 32  # resolves the probability on a logarithmic axis
_MAX_RADIUS_COUNT = 10_000  # bounds the (radii, curves) comparison of the covering numbers


@with_default_settings
def small_ball(
    curves: xr.DataArray,
    along: VariableLike,
    *,
    metric: MetricLike | None = None,
    radii: Collection[QuantityLike] | None = None,
    smoothness: float = 1.0,
) -> xr.Dataset:
    """Small-ball probabilities, covering numbers, and the order of the error that they imply.

    Every dimension but the curves' own holds the sample. Lazy curves are computed. Past 2048 curves, the
    probabilities and covering numbers are those of an evenly spread 2048.

    Parameters
    ----------
    along, metric
        As for `regress_curves`. The metric is `L2` by default, and cannot be `PLS`.
    radii : sequence, optional
        At most 10,000. By default 32, from near the smallest distance between two curves to the largest.
    smoothness : float
        The Hölder exponent that the regression function is taken to have.

    Returns
    -------
    Dataset
        Along `radius`: the `probability` that two curves are that close; the `covering_number`, of balls placed
        by farthest-point traversal, which lies between the least numbers for the radius and for half of it; and
        `uniform_error`. Also `exponent`, the power at which the probability grows, and `rate`, the least uniform
        error. The last two errors have unknown constants: they are orders of magnitude, never confidence bands.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> weights = np.random.default_rng(0).uniform(size=(1000, 2))
    >>> curves = xr.DataArray(weights @ np.sin(np.outer([1, 2], np.linspace(0, 3, 40))), dims=("case", "t"))
    >>> round(float(curves.ned.small_ball("t").exponent))
    2
    """
    metric = read_metric(metric) or L2()
    if getattr(metric, "supervised", False):
        raise InputError(f"metric={metric!r} needs a response. Give xned.L2(), xned.Derivative or xned.PCA.")
    if isinstance(metric, Precomputed):
        raise InputError("small_ball needs the curves themselves. Give a function of two curves, not Precomputed().")
    smoothness = read_real_option(smoothness, "smoothness", 0, strict=True)
    if radii is not None:
        _check_radii(radii)
    metadata, *variables = read_curves(curves, along)
    dims, unit = tuple(dim for dim in curves.dims if dim != metadata.level), metadata.get_distance_unit(metric)
    values, arguments = compute_together(
        *(flatten_curves(variable, dims, metadata.level, curves.sizes) for variable in variables)
    )
    training_set = TrainingCurves(ColumnLayout(), np.zeros((1, len(values))), values, arguments)
    embedded, rows, curve_count = (
        EmbeddedCurves(training_set, metric, 0, False),
        training_set.select_evaluation_rows(_MAX_CURVE_COUNT),
        len(training_set.rows),
    )
    distances = _compute_distance_matrix(embedded.cloud.select_points(rows))
    pair_distances = np.sort(distances[np.triu_indices(len(rows), 1)])
    if not pair_distances.any():
        raise InputError(
            f"curves all have distance 0 in metric={format_metric(metric)}. Give other curves or another metric."
        )
    if radii is None:
        positive = pair_distances[pair_distances > 0]
        ball_radii = np.unique(
            np.geomspace(positive[min(len(rows) // 4, len(positive) // 8)], pair_distances[-1], _DEFAULT_RADIUS_COUNT)
        )
    else:
        ball_radii = np.unique([read_distance(radius, unit, "radii") for radius in radii])

    def estimate_batch_exponents(batch: NeighborBatch) -> Floats:
        return estimate_inverse_exponents(batch.neighbors)[None, None]

    inverse = embedded.evaluate_held_out(
        estimate_batch_exponents, 1, CloudSmoother("uniform", neighbors=EXPONENT_NEIGHBORS), rows, HoldOutRule()
    )
    inverse = inverse[~np.isnan(inverse)]
    probability = np.searchsorted(pair_distances, ball_radii * (1 + TIE_TOLERANCE), "right") / len(pair_distances)
    # The theorem's radius log(n) / n has no unit, so lengths are fractions of the sample's diameter.
    *covering_numbers, finest_covering_number = _compute_covering_numbers(
        distances, np.r_[ball_radii, pair_distances[-1] * np.log(curve_count) / curve_count]
    )
    positive_probability = np.where(probability > 0, probability, np.nan)
    error = (ball_radii / pair_distances[-1]) ** smoothness + np.sqrt(
        np.log(max(finest_covering_number, 2)) / (curve_count * positive_probability)
    )
    outputs = {
        "probability": (probability, "small-ball probability"),
        "covering_number": (np.array(covering_numbers), "covering number"),
        "uniform_error": (error, "uniform error (order of magnitude only)"),
        "exponent": (1 / inverse.mean() if inverse.any() else np.nan, "small-ball exponent"),
        "rate": (np.fmin.reduce(error, initial=np.nan), "least uniform error (order of magnitude only)"),
    }
    return build_dataset(
        {
            name: attach_unit(xr.Variable(["radius"] * np.ndim(v), v), Unit(), long_name)
            for name, (v, long_name) in outputs.items()
        },
        xr.Coordinates({"radius": attach_unit(xr.Variable("radius", ball_radii), Unit(unit.label))}),
        metric=format_metric(metric),
    )


def _check_radii(radii: object) -> None:
    # Arrays and quantities define `__len__` even when they are scalars.
    if isinstance(radii, str | bytes | Mapping) or not isinstance(radii, Collection) or getattr(radii, "ndim", 1) != 1:
        raise InputError(
            f"radii={reprlib.repr(radii)} is not a one-dimensional sequence. Give a list, as in radii=[0.1, 0.5]."
        )
    if len(radii) > _MAX_RADIUS_COUNT:
        raise InputError(f"radii has {len(radii):,} values, above the limit of {_MAX_RADIUS_COUNT:,}. Give fewer.")


def _compute_distance_matrix(cloud: Cloud) -> Floats:
    distances2 = cloud.compute_distance2_matrix(cloud)
    return np.sqrt(np.where(distances2 > cloud.bound_rounding_error(distances2), distances2, 0.0))


def _compute_covering_numbers(distances: Floats, radii: Floats) -> Integers:
    """Count balls by farthest-point traversal, starting at the most central curve."""
    centre_distances, covering_radii = distances[distances.max(axis=1).argmin()], np.empty(len(distances))
    for ball in range(len(distances)):
        covering_radii[ball] = centre_distances.max()
        centre_distances = np.minimum(centre_distances, distances[centre_distances.argmax()])
    return 1 + np.sum(covering_radii > radii[:, None] * (1 + TIE_TOLERANCE), axis=1)
