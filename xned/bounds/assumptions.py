"""`NED`: the user's assumptions about a random field."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from xned.bounds import models
from xned.bounds.amounts import (
    convert_amounts,
    format_amount,
    is_unlimited,
    list_amounts,
    multiply_amounts,
    read_amount,
)
from xned.bounds.decay import DecayLike
from xned.bounds.envelope import DistancesLike, compute_covariance_bound
from xned.bounds.simulation import simulate_model
from xned.bounds.stated import StatedAssumptions
from xned.diagnostics.model import Dependence
from xned.errors import InputError
from xned.labelled.aliases import DimsLike, LengthLike, LengthsLike, QuantityLike, VariablesLike
from xned.labelled.numbers import read_real_option
from xned.labelled.settings import with_default_settings_in_members


def _format_length(length: object, conjunction: str = "and") -> str:
    if isinstance(length, Mapping):
        return f" {conjunction} ".join(f"{_format_length(value)} along {key}" for key, value in length.items())
    if is_unlimited(length):
        return "unlimited"
    number, unit = read_amount(length, "length")
    return f"{number:.6g} {unit.label}" if unit.is_specified else f"{number:.6g}"


@with_default_settings_in_members
class NED(StatedAssumptions):
    """Assumptions on Z, the observations minus their expectations. Only bounds whose assumptions are given apply.

    Amounts may have units ("2 K", a Quantity); a bare number is in the data's unit. A decay is `Geometric`,
    `Algebraic` or a non-increasing function. If you know a model, prefer its constructor, such as `autoregression`.

    Parameters
    ----------
    std : amount, optional
        An upper bound on every standard deviation. The default is `bound`.
    bound : amount, optional
        An upper bound on ``|Z|``. For values between `low` and `high` with an unknown mean, it is ``high - low``.
    decay : decay, optional
        The L^p error of predicting Z from the innovations within r. Alone, it means independent innovations.
    mixing : decay, optional
        The strong mixing coefficient between any two sets of innovations that are more than r apart. Alone, it
        means that the field itself is mixing.
    covariance : decay, optional
        An envelope on the absolute covariance of two observations r apart.
    p : float, optional
        The norm of `decay`, from 1 up.
    tau : float, optional
        The mixing coefficient of two sets is `mixing` times their number of sites to this power. Above zero, there
        must be one innovation at each site of the sample.
    distribution : "gaussian", optional
        The observations are jointly Gaussian.
    subgaussian : float, optional
        The field is linear in independent innovations with ``E exp(s e) <= exp((subgaussian * s)**2 * var(e) / 2)``.
    mean_absolute : amount, optional
        An upper bound on the mean of ``|Z|``.
    moment : (order, amount), optional
        An upper bound on the norm of an order above 2, which turns `mixing` into a covariance without `bound`.
    tail : (h, kappa), optional
        ``P(|Z| > u) <= 2 exp(-u / 2h)`` for ``u > kappa**2 / h``. With it, ``method="theorem"`` needs no `bound`.

    Examples
    --------
    >>> import xned
    >>> xned.NED(std="1 K", bound="4 K", decay=xned.Geometric("1 K", "50 km"))
    <xned.NED>
      std:   1 K
      bound: 4 K
      decay: Geometric(scale='1 K', length='50 km', power=1)
    """

    @classmethod
    def _from_model(cls, model: str, description: str, constants: models.ModelConstants) -> Self:
        assumptions = cls(**constants)
        assumptions.model, assumptions.description = model, description
        return assumptions

    @classmethod
    def independent(
        cls, *, std: QuantityLike | None = None, bound: QuantityLike | None = None, distribution: str | None = None
    ) -> NED:
        """Independent observations, even at one site. `distribution` may be "gaussian", "uniform" or "sign"."""
        constants = models.build_independent(models.read_innovations(std, bound, distribution, ""))
        return cls._from_model("independent", "none", constants)

    @classmethod
    def finite_range(
        cls,
        range: LengthsLike,
        *,
        std: QuantityLike | None = None,
        bound: QuantityLike | None = None,
        covariance: DecayLike | None = None,
    ) -> NED:
        """Any two sets of observations that are more than `range` apart are independent.

        With a mapping of lengths, a pair is that far apart if it exceeds any one of them.

        Examples
        --------
        >>> import xned
        >>> xned.NED.finite_range("50 km", std="1 K")
        <xned.NED>
          model:      finite range
          dependence: none between observations separated by more than 50 km
          std:        1 K
        """
        mixing = models.build_finite_range_mixing(range)
        description = f"none between observations separated by more than {_format_length(range, 'or')}"
        constants = models.ModelConstants(std=std, bound=bound, covariance=covariance, mixing=mixing)
        return cls._from_model("finite range", description, constants)

    @classmethod
    def moving_average(
        cls,
        coefficients: ArrayLike | None = None,
        *,
        step: LengthsLike,
        radius: LengthLike | None = None,
        innovation_std: QuantityLike | None = None,
        innovation_bound: QuantityLike | None = None,
        distribution: str | None = None,
    ) -> NED:
        """A weighted sum of independent innovations that lie on a lattice.

        Parameters
        ----------
        coefficients : array, optional
            With one axis for each coordinate in `on`. The sites must lie on the lattice, with any gaps.
        step : length or mapping
            The lattice's spacing.
        radius : length, optional
            Or, for sites anywhere: weights fall linearly to zero at this distance, and sum to one. The lattice
            has a node at the origin.
        innovation_std, innovation_bound : amount, optional
            At least one of them.
        distribution : {"gaussian", "uniform", "sign"}, optional
            Of the innovations, if it is known.

        Examples
        --------
        >>> import xned
        >>> xned.NED.moving_average([0.5, 0.5], step="1 day", innovation_bound=2).bound
        2.0
        """
        innovations = models.read_innovations(innovation_std, innovation_bound, distribution)
        constants = models.build_moving_average(innovations, coefficients, radius, step)
        if coefficients is None:
            description = f"radius {_format_length(radius)}, step {_format_length(step)}"
        else:
            description = f"{np.size(coefficients)} coefficients, step {_format_length(step)}"
        return cls._from_model("moving average", description, constants)

    @classmethod
    def autoregression(
        cls,
        coefficients: ArrayLike,
        *,
        step: LengthsLike,
        innovation_std: QuantityLike | None = None,
        innovation_bound: QuantityLike | None = None,
        distribution: str | None = None,
    ) -> NED:
        """The stationary ``Z[t] = coefficients[0] * Z[t - step] + ... + e[t]``, seen with any gaps.

        Several rows of coefficients filter a lattice along each axis in turn. See `moving_average` for the rest.

        Examples
        --------
        >>> import xned
        >>> round(xned.NED.autoregression(0.6, step="1 day", innovation_std=0.8).std, 6)
        1.0
        """
        innovations = models.read_innovations(innovation_std, innovation_bound, distribution)
        constants = models.build_autoregression(innovations, coefficients, step)
        description = f"coefficients {np.asarray(coefficients).tolist()}, step {_format_length(step)}"
        return cls._from_model("autoregression", description, constants)

    @classmethod
    def spatial_autoregression(
        cls,
        neighbors: ArrayLike | sparse.sparray,
        coefficient: float,
        *,
        reach: LengthsLike | None = None,
        innovation_std: QuantityLike | None = None,
        innovation_bound: QuantityLike | None = None,
        distribution: str | None = None,
    ) -> NED:
        """``Y = coefficient * neighbors @ Y + e``, plus any fixed terms. See `moving_average` for the innovations.

        Parameters
        ----------
        neighbors : array or sparse matrix
            One row for each site, in the data's order, gaps included. Several sample dimensions are flattened.
        coefficient : float
        reach : length, optional
            No neighbours are farther apart. Only ``method="theorem"`` needs it.
        """
        innovations = models.read_innovations(innovation_std, innovation_bound, distribution)
        constants = models.build_network(innovations, neighbors, coefficient, reach)
        return cls._from_model("spatial autoregression", f"coefficient {coefficient:g} on the neighbors", constants)

    @classmethod
    def tobit(
        cls,
        neighbors: ArrayLike | sparse.sparray,
        coefficient: float,
        *,
        intercept: float = 0.0,
        reach: LengthsLike | None = None,
        innovation_std: QuantityLike | None = None,
        innovation_bound: QuantityLike | None = None,
        distribution: str | None = None,
    ) -> NED:
        """``Y = max(0, coefficient * neighbors @ Y + intercept + e)``. See `spatial_autoregression`.

        `intercept` is a number in the data's unit, which only `simulate` reads.
        """
        innovations = models.read_innovations(innovation_std, innovation_bound, distribution)
        intercept = read_real_option(intercept, "intercept", -np.inf, strict=True)
        constants = models.build_network(innovations, neighbors, coefficient, reach, intercept)
        return cls._from_model("Tobit", f"coefficient {coefficient:g} on the neighbors", constants)

    @classmethod
    def gaussian(cls, dependence: Dependence) -> NED:
        """A Gaussian field with this covariance. The model may be a sum.

        Of parameters that differ between slices, the largest are used. If the model was fitted to data, no radius
        is `guaranteed`.

        Examples
        --------
        >>> import xned
        >>> xned.NED.gaussian(xned.Dependence("exponential", sill=3, nugget=1, range="5 km")).std
        2.0
        """
        constants = models.build_gaussian(dependence)
        if dependence.transform:
            raise InputError(
                f"dependence has transform={dependence.transform!r}, so it does not describe the values themselves. "
                "Fit a model with transform=None."
            )
        description = " + ".join(
            f"{term.family} covariance of sill {_format_length(term.scale)} and range {_format_length(term.length)}"
            for term in map(models.build_correlation_decay, dependence.components)
        )
        assumptions = cls._from_model("Gaussian", description, constants)
        assumptions.is_covariance_exact = models.has_scalar_parameters(dependence)
        assumptions.is_estimated = dependence.is_estimated
        return assumptions

    def lipschitz(self, constant: QuantityLike | Sequence[QuantityLike]) -> NED:
        """Return the assumptions for f(Z), where ``|f(a) - f(b)| <= constant * |a - b|`` (Proposition 4).

        For a function of several fields that each meet these assumptions on the same innovations, give a list
        with the constant for each. A constant may have a unit, such as "2 mm/K".

        Examples
        --------
        >>> import xned
        >>> xned.NED(std=1, decay=xned.Geometric(1, "5 km")).lipschitz(3).decay
        Geometric(scale=3.0, length='5 km', power=1)
        """
        is_multivariate = isinstance(constant, list | tuple)
        unit = read_amount(list_amounts(constant, "constant")[0], "constant").unit
        factor = format_amount(float(convert_amounts(constant, unit, "constant").sum()), unit)
        influence, covariance = None if is_multivariate else self.influence, None
        if self.distribution == "gaussian" and self.covariance is not None and not is_multivariate:
            covariance = self.covariance.multiply_by(multiply_amounts(factor, factor))
        if influence is None and covariance is None and self.decay is None and self.mixing is None:
            raise InputError("A covariance envelope does not survive a transform. Give decay or mixing as well.")
        if influence is not None:
            std, bound = multiply_amounts(influence.std, factor), multiply_amounts(influence.bound, factor)
            influence = influence._replace(std=std, bound=bound, is_linear=False)
        transformed = NED(
            std=multiply_amounts(self.std, factor),
            bound=multiply_amounts(self.bound, factor),
            # The conditional expectation is the best predictor in L2 only.
            decay=self.decay and self.decay.multiply_by(multiply_amounts(factor, 1 if self.p == 2 else 2)),
            mixing=self.mixing,
            covariance=covariance,
            p=self.p,
            tau=self.tau,
            moment=self.moment and (self.moment[0], multiply_amounts(self.moment[1], multiply_amounts(factor, 2))),
            influence=influence,
        )
        transformed.is_estimated = self.is_estimated
        return transformed

    def covariance_bound(self, distance: DistancesLike) -> xr.DataArray:
        """Return an upper bound on the covariance of two observations at least `distance` apart (Proposition 5).

        If the assumptions have a mapping of lengths, `distance` may be a mapping with some of its keys.
        For Lipschitz functions of two groups of observations that far apart, call it on ``lipschitz([...])``.

        Examples
        --------
        >>> import xned
        >>> xned.NED.finite_range("5 km", std=2).covariance_bound(["5 km", "6 km"]).values
        array([4., 0.])
        """
        if self.tau:
            raise InputError(f"With tau={self.tau:g} a covariance depends on the number of sites. Use xned.Theorem.")
        return compute_covariance_bound(self, distance)

    def simulate(
        self,
        like: xr.DataArray,
        on: VariablesLike,
        *,
        seed: int = 0,
        dim: DimsLike | None = None,
        sphere: bool | None = None,
    ) -> xr.DataArray:
        """Draw a realization of a constructor's model at the sites of `like`, independently in each of its slices.

        Innovations of unknown distribution take two values, of which the higher is their bound.

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> like = xr.DataArray(np.zeros((3, 50)), {"run": range(3), "t": range(50)})
        >>> xned.NED.autoregression(0.5, step=1, innovation_std=1).simulate(like, "t", seed=1).shape
        (3, 50)
        """
        return simulate_model(self, like, on, seed, dim, sphere)
