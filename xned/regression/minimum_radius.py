"""`MinimumRadius`: selects the window with the smallest proved radius, from the sites alone."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from xned.bounds.assumptions import NED
from xned.bounds.smoothness import DerivativeLimitLike, read_smoothness
from xned.chunked.blocks import Blocks
from xned.chunked.gather import gather_rows
from xned.chunked.reduce import compute_together
from xned.chunked.subsample import select_stratified_indices
from xned.engine.compiling import Floats
from xned.engine.local.fitting import compute_bandwidths
from xned.engine.local.smoother import Smoother
from xned.engine.search.index import build_index
from xned.errors import InputError
from xned.fits.bound_methods import BoundRequest, ErrorBound
from xned.labelled.location import Location
from xned.labelled.numbers import read_probability_option
from xned.labelled.sample import Sample
from xned.labelled.scales import build_default_metric
from xned.regression.bernstein import MINIMUM_RADIUS, WindowBound, check_not_robust, restore_row_indices
from xned.regression.window import Window

_TARGET_COUNT, _SLICE_COUNT = 96, 3  # at which a candidate is scored; the slices are along each batch dimension
_MAX_ROW_COUNT = 2_000_000  # one task holds all rows of those slices
_SIZE_RATIO = 2**0.5  # between candidates; after one refinement, the radius is within about 1% of its minimum
_NEIGHBOR_PENALTY = 1.1  # on the score of a neighbor count, so that a near tie goes to a bandwidth
_UNBOUNDED_RATIO = 4  # a target without a bound counts as this multiple of the median radius


@dataclass(frozen=True)
class MinimumRadius:
    """As `select` in `regress`: the window that minimizes the radius of `Fit.bernstein`, bias included.

    The radius is averaged in squares over the observations' sites. No value is read, so the bound stays `guaranteed`.

    Parameters
    ----------
    assumptions : NED
    max_gradient, max_curvature, confidence
        As for `Fit.bernstein`. At least one of the limits is needed.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> y = xr.DataArray(np.zeros(500), coords={"x": np.linspace(0, 1, 500)})
    >>> errors = xned.NED.independent(std=0.1, distribution="gaussian")
    >>> fit = y.ned.regress("x", select=xned.MinimumRadius(errors, max_curvature=10))
    >>> bool(fit.bernstein({"x": 0.5}, errors, max_curvature=10).guaranteed)
    True
    """

    assumptions: NED
    _: KW_ONLY
    max_gradient: DerivativeLimitLike | None = None
    max_curvature: DerivativeLimitLike | None = None
    confidence: float = 0.95

    def __post_init__(self) -> None:
        if not isinstance(self.assumptions, NED):
            raise InputError(f"assumptions must be an xned.NED, not {type(self.assumptions).__name__}.")
        if self.max_gradient is None and self.max_curvature is None:
            raise InputError(
                "MinimumRadius has neither max_gradient nor max_curvature, so nothing limits the window. Give one."
            )
        read_probability_option(self.confidence, "confidence")

    def select_window(
        self, sample: Sample, location: Location, options: Smoother, *, by_radius: bool, by_neighbors: bool
    ) -> Window:
        """`sample` has its location and row identifiers as extras."""
        check_not_robust(options.robust)
        observations, row_count = sample.observations, sample.observations.row_count
        if row_count > _MAX_ROW_COUNT:
            raise InputError(
                f"MinimumRadius takes at most {_MAX_ROW_COUNT:,} sites, not {row_count:,}. Give bandwidth."
            )
        smoothness = read_smoothness(self.max_gradient, self.max_curvature, observations.space, observations.unit)
        assert smoothness is not None
        if not (options.degree or smoothness.gradient):
            raise InputError("max_curvature alone does not limit the bias of degree=0. Give max_gradient, or degree=1.")
        request = BoundRequest(self.assumptions, 1 - self.confidence)
        field = request.build_field(location.sites)
        bound_windows = WindowBound(smoothness, field, location.sites.space.sphere, request.level)

        limit = smoothness.curvature if smoothness.curvature and options.degree else smoothness.gradient
        assert limit is not None
        metric = build_default_metric(observations)
        if limit.scales.all():  # the bias then grows equally fast in every direction
            metric = observations.space.build_metric(limit.scales[0] / limit.scales)
        blocks = _select_slices(restore_row_indices(sample, field).get_blocks())
        table, metric = compute_together(gather_rows(blocks, 1.0), metric)
        options = options._replace(metric=metric)
        is_valid = np.broadcast_to(table.compute_valid_mask(), table.shape)
        if not len(valid_rows := np.flatnonzero(is_valid.any(axis=(0, 1)))):
            raise InputError("MinimumRadius found no valid observation. Check the data and the predictors for gaps.")
        rows = valid_rows[select_stratified_indices(len(valid_rows), _TARGET_COUNT)]
        index, targets = build_index(table, metric), table.take_rows(rows).to_targets()

        @functools.cache
        def compute_bound(radius: float, neighbors: int) -> ErrorBound[Floats]:
            outputs = bound_windows(index, targets, options._replace(radius=radius, neighbors=neighbors))
            return ErrorBound(*outputs[:, is_valid[..., rows]])

        scores: list[tuple[Smoother, float]] = []
        min_count = min(options.term_count + 1, len(valid_rows))
        if by_radius:
            smallest, largest = (
                compute_bandwidths(index, targets, options._replace(neighbors=count))
                for count in (min_count, len(valid_rows))
            )
            stop = 4 * np.nanmax(largest) or 1.0
            start = np.median(smallest[smallest > 0]) / 2 if (smallest > 0).any() else stop / 1024
            by_size = _search_sizes(lambda size: compute_bound(size, 0), float(start), float(stop))
            scores += [(options._replace(radius=size), score) for size, score in by_size.items()]
        if by_neighbors:
            by_size = _search_sizes(lambda size: compute_bound(0.0, round(size)), min_count, len(valid_rows))
            scores += [(options._replace(neighbors=round(size)), score) for size, score in by_size.items()]
        best, _ = min(scores, key=lambda item: item[1] * (_NEIGHBOR_PENALTY if item[0].neighbors else 1))
        return Window(best, metric, scores, MINIMUM_RADIUS)


def _select_slices(blocks: Blocks) -> Blocks:
    steps = [-(-size // _SLICE_COUNT) for size in blocks.shape[: blocks.batch_axes]]
    selection = tuple(slice(None, None, step) for step in steps)
    return replace(blocks, table=blocks.table.map_columns(lambda column: column[selection]))


def _compute_score(bound: ErrorBound[Floats]) -> float:
    radii = bound.noise_radius + bound.bias
    return float(np.mean(np.where(np.isfinite(radii), radii, _UNBOUNDED_RATIO * np.median(radii)) ** 2))


def _search_sizes(
    compute_bound: Callable[[float], ErrorBound[Floats]], start: float, stop: float
) -> dict[float, float]:
    """Return the scores of increasing sizes, until the bias alone exceeds the best radius."""
    scores, size = {}, start
    while True:
        bound = compute_bound(size)
        scores[size] = _compute_score(bound)
        if size >= stop or min(scores.values()) < np.median(bound.bias) ** 2 < np.inf:
            break
        size = min(size * _SIZE_RATIO, stop)
    best = min(scores, key=scores.__getitem__)
    refined = (max(best / _SIZE_RATIO**0.5, start), min(best * _SIZE_RATIO**0.5, stop))
    return scores | {size: _compute_score(compute_bound(size)) for size in refined}
