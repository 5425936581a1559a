"""`Field`: assumptions as bare floats, in the units of the data and of the first axis of the sites."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xned.bounds.decay import FloatDecay
from xned.bounds.distances import DistanceMap
from xned.bounds.influence import FloatInfluence
from xned.engine.compiling import Floats

MAX_MIXING = 0.25  # no strong mixing coefficient is larger
# With both decay and mixing: the candidate fractions of a distance that the two prediction radii take.
_SPLIT_FRACTIONS = np.array([0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92])


def multiply_nonnegative(factor: float, values: ArrayLike) -> Floats:
    """Multiply with the convention that zero times infinity is zero."""
    return np.multiply(factor, values, out=np.zeros(np.shape(values)), where=(np.asarray(values) > 0) & (factor > 0))


class CovarianceTerm(NamedTuple):
    """One summand of the covariance envelope."""

    distance_map: DistanceMap
    decay: FloatDecay  # of the distance under this term's `distance_map`
    field_decay: FloatDecay  # an upper bound of it, as a function of the distance under the field's map
    is_exact: bool  # `decay` is also a lower envelope, so weights of opposite sign cancel

    @property
    def has_field_metric(self) -> bool:
        """Whether `field_decay` loses nothing against `decay`."""
        return self.decay is self.field_decay


@dataclass(frozen=True, eq=False)
class Field:
    """See `NED` for the attributes. `decay`, `mixing` and `influence` measure distances under `distance_map`."""

    distance_map: DistanceMap
    std: float
    bound: float = np.inf
    decay: FloatDecay | None = None
    mixing: FloatDecay | None = None
    covariance_terms: tuple[CovarianceTerm, ...] = ()
    p: float = 2.0
    mean_absolute: float | None = None
    moment: tuple[float, float] | None = None
    tail: tuple[float, float] | None = None
    is_gaussian: bool = False
    subgaussian: float | None = None
    influence: FloatInfluence | None = None
    independence_distance: float | None = None  # sets of observations farther apart are independent

    @property
    def is_near_epoch(self) -> bool:
        """Whether the assumptions constrain more than second moments."""
        return self.decay is not None or self.mixing is not None

    def compute_prediction_error(self, radii: Floats) -> Floats:
        """Return Delta(r) in the norm `p`."""
        return np.zeros(np.shape(radii)) if self.decay is None else self.decay.evaluate(radii)

    def compute_mixing(self, gaps: Floats) -> Floats:
        """Return alpha(g)."""
        return np.zeros(np.shape(gaps)) if self.mixing is None else self.mixing.evaluate(gaps)

    def compute_splits(self, distances: Floats) -> tuple[Floats, Floats]:
        """Return Delta(r) in L2 and alpha(distance - 2 r), for several radii r along a new last axis.

        The sites are more than `distances` apart. A negative distance means that they may coincide.
        """
        fractions = np.ones(1) if self.mixing is None else np.zeros(1) if self.decay is None else _SPLIT_FRACTIONS
        is_distinct, distances = distances[..., None] >= 0, np.maximum(distances, 0.0)[..., None]
        errors = self.compute_prediction_error(distances * fractions / 2)
        if self.p < 2:
            capped_errors = np.minimum(errors, 2 * self.std)
            errors = np.sqrt(multiply_nonnegative((2 * self.bound) ** (2 - self.p), capped_errors**self.p))
        alphas = self.compute_mixing(distances * (1 - fractions))
        return (
            np.where(is_distinct, np.minimum(errors, self.std), self.std),
            np.where(is_distinct, np.minimum(alphas, MAX_MIXING), MAX_MIXING),
        )

    def compute_mixing_covariance(self, alphas: Floats) -> Floats:
        """Return the covariance bound of Ibragimov's inequality or, if smaller, of Rio's form of Davydov's."""
        upper_bounds = multiply_nonnegative(4 * self.bound**2, alphas)
        if self.moment is None:
            return upper_bounds
        order, norm = self.moment
        return np.minimum(upper_bounds, 2 * (2 * alphas) ** (1 - 2 / order) * norm**2)

    def compute_stated_envelope(self, distances: Floats) -> Floats:
        """Return the covariance bound from `covariance_terms` and `std`."""
        if not self.covariance_terms:
            return np.full(distances.shape, self.std**2)
        values = [term.field_decay.evaluate(np.maximum(distances, 0.0)) for term in self.covariance_terms]
        return np.minimum(np.sum(values, axis=0), self.std**2)

    def compute_near_epoch_envelope(self, errors: Floats, alphas: Floats) -> Floats:
        """Return the covariance bound of Proposition 5, from the result of `compute_splits`."""
        return (2 * self.std * errors + self.compute_mixing_covariance(alphas)).min(axis=-1)

    def find_decay_distances(self, fraction: float) -> list[float]:
        """Return, for each decay, the distance between two sites at which it has fallen to `fraction`."""
        decays = [(self.decay, self.std, 2), (self.mixing, MAX_MIXING, 1)]
        decays += [(term.field_decay, self.std**2, 1) for term in self.covariance_terms]
        return [factor * decay.find_distance(ceiling, fraction) for decay, ceiling, factor in decays if decay]
