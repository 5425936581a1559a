"""`Theorem`: the corrected inequality without data, for planning a survey or checking a proof."""

from dataclasses import replace

import numpy as np
import xarray as xr

from xned.bounds.amounts import AmountsLike, convert_amount, convert_amounts, format_amount, list_amounts, read_amount
from xned.bounds.assumptions import NED
from xned.bounds.conversion import convert_assumptions
from xned.bounds.decay import Geometric
from xned.bounds.distances import build_distance_space, measure_lengths
from xned.bounds.inequality import Box, Inequality, Terms, compute_block_variance, find_theorem_radius
from xned.bounds.results import build_term_variables
from xned.errors import InputError
from xned.labelled.aliases import LengthLike, QuantityLike
from xned.labelled.numbers import read_choice_option, read_integer_option, read_probability_option, read_real_option
from xned.labelled.results import attach_unit, build_dataset
from xned.labelled.settings import with_default_settings_in_members
from xned.labelled.units import Unit

_MAX_SITE_COUNT = 10**24  # n**tau must not overflow
_MAX_DIMENSION = 12  # cell counts grow exponentially with it, and must not overflow


@with_default_settings_in_members
class Theorem:
    """Bernstein's inequality for the plain mean of `n` sites in a box: Theorem 1 and Corollaries 1 to 4.

    A field with `mixing` alone gets Corollary 3, and one with `tail` in place of `bound` Corollary 4.

    Parameters
    ----------
    assumptions : NED
    n : int
    min_distance : length
        The minimum distance between two sites. Other lengths that are bare numbers are in its unit.
    sides : length or list of them
        The box's long sides. Their number is the effective dimension.
    dimension : int, optional
        That of the space, if it is larger.
    width : length, optional
        The box's other sides.
    tau : float, optional
        As for `NED`; by default that of the assumptions.
    block_variance : amount, optional
        For Corollary 3: an upper bound on the variance of every block's sum.

    Examples
    --------
    >>> import xned
    >>> line = xned.Theorem(xned.NED.independent(bound=1), n=10_000, min_distance=1, sides=9999)
    >>> round(line.radius(0.95), 3)
    0.238
    """

    def __init__(
        self,
        assumptions: NED,
        *,
        n: int,
        min_distance: LengthLike,
        sides: AmountsLike,
        dimension: int | None = None,
        width: LengthLike = 0.0,
        tau: float | None = None,
        block_variance: QuantityLike | None = None,
    ) -> None:
        self._space = build_distance_space(min_distance, "min_distance")
        self._axis, self._unit = self._space.axes[0], read_amount(getattr(assumptions, "std", 0), "std").unit
        self._field, self._tau = (
            convert_assumptions(assumptions, self._space, self._unit),
            read_real_option(assumptions.tau if tau is None else tau, "tau", 0, max_value=10),
        )
        long_sides = tuple(self._read_extent(side, "sides") for side in list_amounts(sides, "sides"))
        axis_count = len(long_sides) if dimension is None else dimension
        axis_count = read_integer_option(axis_count, "dimension (the number of sides)", 1, _MAX_DIMENSION)
        read_integer_option(axis_count, "dimension", len(long_sides))
        spacing = convert_amount(min_distance, self._axis.unit, "min_distance")
        site_count = float(read_integer_option(n, "n", 1, _MAX_SITE_COUNT))
        self._box = Box(site_count, axis_count, spacing, long_sides, self._read_extent(width, "width"))
        if self._box.count_block_sites(max(long_sides)) < site_count:
            raise InputError(f"n={n} sites cannot be min_distance={min_distance!r} apart within sides={sides!r}.")
        self._omega = None
        if block_variance is not None:
            self._omega = convert_amount(block_variance, self._unit.get_squared_unit(), "block_variance")

    def _read_extent(self, value: object, argument: str) -> float:
        """Return the longest interpretation of a side of the box, which may be 0."""
        if not convert_amount(value, self._axis.unit, argument):
            return 0.0
        return float(measure_lengths(self._space, value, argument, widen=True)[0])

    def _read_block_size(self, block_size: LengthLike) -> float:
        return read_real_option(convert_amount(block_size, self._axis.unit, "block_size"), "block_size", 0, strict=True)

    def tail(
        self, t: AmountsLike, *, block_size: LengthLike | None = None, truncation: QuantityLike | None = None
    ) -> xr.Dataset:
        """Bound the `probability` that the error of the mean exceeds `t`, and return each of its terms.

        `block_size` and `truncation` are optimized unless they are given.
        """
        side = None if block_size is None else self._read_block_size(block_size)
        truncation_level = None if truncation is None else convert_amount(truncation, self._unit, "truncation")
        inequality = Inequality(self._field, self._box, self._tau, self._omega, side, truncation_level)
        thresholds = convert_amounts(t, self._unit, "t")
        terms = Terms(*np.transpose([inequality.optimize_terms(value) for value in thresholds.values.ravel()]))
        total, *arrays = (
            xr.Variable(thresholds.dims, array.reshape(thresholds.shape))
            for array in (np.minimum(terms.total, 1), *terms)
        )
        variables = {"probability": attach_unit(total, Unit(), "tail probability")}
        return build_dataset(variables | build_term_variables(arrays, self._axis, self._unit), thresholds.coords)

    def radius(self, confidence: float = 0.95) -> QuantityLike:
        """Return the smallest `t` whose bound is at most ``1 - confidence``, in the style of the assumptions' `std`."""
        inequality = Inequality(self._field, self._box, self._tau, self._omega)
        radius = find_theorem_radius(
            [inequality], 1 - read_probability_option(confidence, "confidence"), self._field.std
        )
        return format_amount(radius, self._unit)

    def sample_size(self, radius: QuantityLike, confidence: float = 0.95) -> int:
        """Return the number of sites that achieves `radius`, if the box grows along its long sides at equal density."""
        t, level = convert_amount(radius, self._unit, "radius"), 1 - read_probability_option(confidence, "confidence")
        box = self._box
        if self._omega is not None:
            raise InputError("block_variance holds for this box only. Leave it out to find a sample size.")

        def is_sufficient(site_count: int) -> bool:
            growth = (site_count / box.site_count) ** (1 / len(box.sides))
            sides = tuple(max((side + box.spacing) * growth - box.spacing, 0.0) for side in box.sides)
            inequality = Inequality(self._field, replace(box, site_count=float(site_count), sides=sides), self._tau)
            return bool(inequality.optimize_terms(t).total <= level)

        low, high = 0, 1
        while not is_sufficient(high):
            low, high = high, 4 * high
            if high > _MAX_SITE_COUNT:
                raise InputError(f"No sample achieves radius={radius!r}: dependence decays too slowly for the theorem.")
        while high - low > max(1, high >> 40):
            middle = (low + high) // 2
            low, high = (low, middle) if is_sufficient(middle) else (middle, high)
        return high

    def variance(self, block_size: LengthLike) -> QuantityLike:
        """Return an upper bound on the variance, per site, of the sum over a block of this side (Proposition 6)."""
        if not self._field.is_near_epoch or (self._field.p < 2 and self._field.bound == np.inf):
            raise InputError("The variance bound needs decay or mixing, and bound if p is below 2. Give them.")
        sides = np.array([self._read_block_size(block_size)])
        return format_amount(
            compute_block_variance(self._field, self._box, sides, self._tau)[0], self._unit.get_squared_unit()
        )

    def geometric_block(self, theta: float, form: str = "bounded") -> QuantityLike:
        """Return Corollary 1's block size, at which the coupling term of `form` ("bounded" or "mean") has n**-theta."""
        decays = [decay for decay in (self._field.decay, self._field.mixing) if decay is not None]
        parameters = [(decay.length, decay.profile.power) for decay in decays if isinstance(decay.profile, Geometric)]
        if not decays or len(parameters) < len(decays):
            raise InputError("geometric_block needs decay and mixing to be Geometric. Let tail choose the block.")
        factor = 1.5 if read_choice_option(form, "form", ("bounded", "mean")) == "mean" else 1.0
        exponent = factor * read_real_option(theta, "theta", 0, strict=True) * np.log(self._box.site_count)
        return format_amount(max(3 * length * exponent ** (1 / power) for length, power in parameters), self._axis.unit)
