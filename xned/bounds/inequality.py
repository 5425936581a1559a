"""The corrected Theorem 1 and its corollaries, on bare floats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xned.bounds.distances import DistanceMap
from xned.bounds.field import MAX_MIXING, Field
from xned.diagnostics.sites import compute_site_geometry
from xned.engine.compiling import Floats
from xned.errors import InputError

_EXACT_SHELL_COUNT = 1 << 13  # farther shells are grouped, each group at its minimum distance
_STRICT_MARGIN = 1 - 1e-13  # a mixing coefficient applies to sets that are strictly more than a gap apart
_PROBABILITY_TERM_COUNT = 6  # the leading fields of `Terms` that are probabilities


def _floor_conservatively(x: ArrayLike) -> Floats:
    return np.floor(np.asarray(x) + 1e-9)  # exact integers do occur, and must not be rounded down


@dataclass(frozen=True)
class Box:
    """`site_count` sites that are at least `spacing` apart, except for up to `multiplicity` at one location."""

    site_count: float
    axis_count: int
    spacing: float
    sides: tuple[float, ...]  # the long sides
    width: float = 0.0
    multiplicity: int = 1
    tolerance: float = 0.0  # the rounding error of a distance

    @property
    def cell_side(self) -> float:
        """A half-open cube of this side holds at most one location."""
        return self.spacing / np.sqrt(self.axis_count)

    @property
    def transverse_cell_count(self) -> float:
        return float(_floor_conservatively(self.width / self.cell_side) + 1) ** (self.axis_count - len(self.sides))

    def count_block_sites(self, side: ArrayLike) -> Floats:
        cell_count = (_floor_conservatively(np.asarray(side) / self.cell_side) + 1) ** len(self.sides)
        return np.minimum(self.site_count, self.multiplicity * self.transverse_cell_count * cell_count)

    def count_blocks(self, side: Floats) -> Floats:
        """Return the number of blocks of each color."""
        return np.prod([_floor_conservatively(length / (2 * side)) + 1 for length in self.sides], axis=0)


class Terms(NamedTuple):
    """Arrays that broadcast together. The bound is the sum of the first four, and is not capped at 1."""

    exponential: Floats
    coupling: Floats  # the smaller of its two forms
    approximation: Floats
    truncation: Floats
    coupling_bounded: Floats
    coupling_mean: Floats
    block_size: Floats
    blocks: Floats
    block_sites: Floats
    variance: Floats
    truncation_level: Floats

    @property
    def total(self) -> Floats:
        return self.exponential + self.coupling + self.approximation + self.truncation


def check_theorem_applies(field: Field) -> None:
    if not field.is_near_epoch:
        raise InputError(
            "The theorem needs decay or mixing (for a spatial autoregression, reach). Give one, or use method='best'."
        )
    if field.bound == np.inf and field.tail is None:
        raise InputError("The theorem needs bound or tail. Give one, or use method='best'.")


def compute_block_variance(field: Field, box: Box, side: Floats, tau: float = 0.0) -> Floats:
    """Return an upper bound on the variance of a block's sum, per site (Proposition 6)."""
    dimension, last_shell = len(box.sides), _floor_conservatively(side / box.cell_side + 0.5)
    group_count = int(64 * np.log2(max(last_shell.max() / _EXACT_SHELL_COUNT, 1.0))) + 1
    grouped_shells = _EXACT_SHELL_COUNT * 2 ** (np.arange(group_count) / 64) // 1
    shells = np.r_[np.arange(min(last_shell.max() + 1, _EXACT_SHELL_COUNT)), grouped_shells]
    distances = np.maximum(np.maximum(box.spacing, (shells - 0.5) * box.cell_side) - box.tolerance, 0.0)
    size_factor = (2 * box.count_block_sites(2 * distances / 3)) ** tau
    alphas = np.minimum(MAX_MIXING, size_factor * field.compute_mixing(distances / 3 * _STRICT_MARGIN))
    dual_norm = field.std if field.p >= 2 else field.std ** (2 - 2 / field.p) * field.bound ** (2 / field.p - 1)
    covariances = 2 * dual_norm * field.compute_prediction_error(distances / 3) + field.compute_mixing_covariance(
        alphas
    )
    covariances = np.where(distances > 0, covariances, np.inf)
    covariances = np.minimum(covariances, field.compute_stated_envelope(distances * _STRICT_MARGIN))
    inner_counts = np.maximum(2 * shells - 1, 0) ** dimension * box.transverse_cell_count
    inner_counts[0] = 1  # the site itself
    partial_sums = np.r_[0, np.cumsum(np.diff(inner_counts) * covariances[:-1])]
    index = np.searchsorted(shells, last_shell, "right") - 1
    outer_count = (2 * last_shell + 1) ** dimension * box.transverse_cell_count - inner_counts[index]
    off_diagonal = partial_sums[index] + outer_count * covariances[index]
    return np.minimum(box.multiplicity * (field.std**2 + off_diagonal), box.count_block_sites(side) * field.std**2)


def _list_block_sides(box: Box, per_octave: int) -> Floats:
    """Return candidate sides, each just too short to hold another cell."""
    octaves = np.log2((max(box.sides) + box.tolerance) / box.cell_side + 1) + 12
    sides = (np.unique(np.ceil(2 ** (np.arange(octaves * per_octave) / per_octave))) - 1e-6) * box.cell_side
    return sides[sides > box.tolerance]


class Inequality:
    """The bound on the mean over one box, at each of several block sides and truncation levels.

    `omega` bounds the variance of every block's sum. `side` and `truncation` are optimized unless they are given.
    """

    def __init__(
        self,
        field: Field,
        box: Box,
        tau: float = 0.0,
        omega: float | None = None,
        side: float | None = None,
        truncation: float | None = None,
    ) -> None:
        check_theorem_applies(field)
        self._box, self._field = box, field
        self._tail = field.tail if field.bound == np.inf else None
        self._sides = _list_block_sides(box, 16 if self._tail else 64) if side is None else np.array([side])
        bounds, self._truncations = np.array([field.bound]), np.full((1, 1), np.nan)
        if self._tail:
            h, kappa = self._tail
            if truncation is not None and truncation < kappa**2 / h:
                raise InputError(
                    f"truncation={truncation:g} is below kappa**2 / h = {kappa**2 / h:g}, where tail begins. Give a "
                    "larger one."
                )
            candidates = 2 * h * np.geomspace(2, 700, 32) if truncation is None else np.array([truncation])
            levels = np.maximum(kappa**2 / h, candidates)
            decay = field.decay and replace(field.decay, scale=field.decay.scale * (1 if field.p == 2 else 2))
            self._field = replace(field, decay=decay, covariance_terms=(), moment=None, mean_absolute=None)
            bounds, self._truncations = 2 * levels, levels[:, None]
        self._bounds, self._block_counts = bounds[:, None], box.count_blocks(self._sides)
        if omega is None:
            fields = (replace(self._field, bound=bound) for bound in bounds)
            self._variances = np.array([compute_block_variance(f, box, self._sides, tau) for f in fields])
        elif field.decay is None and not self._tail:
            self._variances = (self._block_counts * omega / box.site_count)[None]
        else:
            raise InputError("block_variance is for a bounded field that is itself mixing. Leave it out.")
        separations = self._sides - box.tolerance
        gaps = separations if field.decay is None else separations / 3
        self._alphas = box.site_count**tau * field.compute_mixing(gaps * _STRICT_MARGIN)
        self._errors = self._field.compute_prediction_error(separations / 3)
        self._block_sites = box.count_block_sites(self._sides)

    def _compute_terms(self, t: float) -> Terms:
        field, color_count, truncation = self._field, 2.0 ** len(self._box.sides), np.zeros(())
        if self._tail:
            truncation, t = 16 * self._tail[0] * np.exp(-self._truncations / (2 * self._tail[0])) / t, t / 2
        eta = t / color_count / (1 if field.decay is None else 2)
        denominator = 8 * (self._variances + self._block_sites * self._bounds * eta / 6)
        mean_absolute = field.std if field.mean_absolute is None else field.mean_absolute
        coupling_factor = 11 * color_count * (self._block_counts - 1)
        bounded_form = coupling_factor * np.sqrt(1 + 2 * self._bounds / eta) * self._alphas
        mean_form = coupling_factor * np.cbrt(1 + 2 * mean_absolute / eta) * self._alphas ** (2 / 3)
        with np.errstate(over="ignore"):
            exponential = 2 * color_count * np.exp(-self._box.site_count * eta**2 / np.maximum(denominator, 1e-300))
            approximation = color_count * (2 * self._errors / eta) ** field.p
        return Terms(
            exponential=exponential,
            coupling=np.minimum(bounded_form, mean_form),
            approximation=approximation,
            truncation=truncation,
            coupling_bounded=bounded_form,
            coupling_mean=mean_form,
            block_size=self._sides,
            blocks=self._block_counts,
            block_sites=self._block_sites,
            variance=self._variances,
            truncation_level=self._truncations,
        )

    def optimize_terms(self, t: float) -> Terms:
        """Return the scalar terms at the block side and truncation that minimize the bound on ``P(|mean| > t)``."""
        terms = self._compute_terms(max(t, 1e-300))
        total = terms.total
        best_index = np.unravel_index(np.argmax(total <= total.min() * (1 + 1e-10)), total.shape)
        return Terms(*(np.broadcast_to(term, total.shape)[best_index] for term in terms))


def combine_terms(strips: Sequence[Inequality], t: float) -> Terms:
    """Sum the strips' probabilities, since the mean exceeds `t` only if a strip's does. Other fields are maxima."""
    probabilities, others = np.split(np.array([s.optimize_terms(t) for s in strips]), [_PROBABILITY_TERM_COUNT], axis=1)
    return Terms(*probabilities.sum(axis=0), *others.max(axis=0))


def find_theorem_radius(strips: Sequence[Inequality], level: float, std: float) -> float:
    """Return the smallest `t` whose bound is at most `level`, or infinity if there is none."""
    if std == 0:
        return 0.0
    low, high = std * 1e-15, std * 1e30
    if not combine_terms(strips, high).total <= level:
        return np.inf
    while high > low * (1 + 1e-11):
        middle = np.sqrt(low) * np.sqrt(high)
        low, high = (low, middle) if combine_terms(strips, middle).total <= level else (middle, high)
    return high


def build_boxes(coordinates: Floats, distance_map: DistanceMap) -> list[Box]:
    """Return one box for each strip of the sites, whose engine coordinates have the shape (axes, sites)."""
    points = distance_map.matrix @ coordinates
    axis_count, site_count = points.shape
    order = np.lexsort(points)
    starts = np.flatnonzero(np.r_[True, np.diff(points[:, order]).any(axis=0)])
    if len(starts) == 1:
        return [Box(site_count, 1, 1e100, (0.0,), 0.0, site_count)]  # a single location satisfies any spacing
    locations, multiplicities = points[:, order[starts]], np.diff(starts, append=site_count)
    spacing, strips = compute_site_geometry(locations)
    strip_sides, dimension, extents = strips.sides, strips.dimension, np.ptp(locations, axis=1)
    if dimension == axis_count and extents.prod() <= strip_sides.prod() * (1 + 1e-9):
        strip_sides = extents[None]  # a square has no principal axes
    tolerance = distance_map.compute_tolerance(np.abs(coordinates).max(axis=1, keepdims=True)).item()
    multiplicity = int(multiplicities.max())
    return [
        Box(count, axis_count, spacing, tuple(s[:dimension]), s[dimension:].max(initial=0), multiplicity, tolerance)
        for count, s in zip(np.bincount(strips.labels, multiplicities), strip_sides, strict=True)
    ]
