"""Conversion of an `NED` to a `Field`. Units are resolved here only."""

from dataclasses import dataclass, replace

import numpy as np

from xned.bounds.amounts import convert_amount
from xned.bounds.decay import CorrelationDecay, Decay, FloatDecay, FunctionDecay
from xned.bounds.distances import DistanceMap, measure_lengths, measure_unit_distance
from xned.bounds.field import CovarianceTerm, Field
from xned.bounds.influence import Filter, FloatInfluence, Influence
from xned.bounds.stated import StatedAssumptions
from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.observations import Observations
from xned.labelled.space import Space
from xned.labelled.units import Unit


def _measure_decay(decay: Decay, space: Space, argument: str, widen: bool) -> Floats:
    """Return the length of `decay` along each axis."""
    if isinstance(decay, FunctionDecay):
        return measure_unit_distance(space, argument, widen=widen)
    if decay.length is None:  # independence, in which distance has no effect
        return np.ones(len(space.axes))
    # A Dependence defines its distances exactly as kriging does, so they are not ambiguous.
    widen = widen and not isinstance(decay, CorrelationDecay)
    lengths = measure_lengths(space, decay.length, f"{argument}: length", widen=widen)
    return lengths * decay.length_multiplier if widen else lengths


def _compute_axis_units(assumptions: StatedAssumptions, space: Space, widen: bool) -> Floats:
    """Return the length along each axis that counts as one unit of the first axis."""
    if assumptions.influence is not None and assumptions.influence.step is not None:
        lengths = measure_lengths(space, assumptions.influence.step, "step", widen=False)
    elif assumptions.decay is not None:
        lengths = _measure_decay(assumptions.decay, space, "decay", widen)
    elif assumptions.mixing is not None:
        lengths = _measure_decay(assumptions.mixing, space, "mixing", widen)
    else:
        lengths = np.ones(len(space.axes))
    return lengths / lengths[0]


@dataclass(frozen=True)
class _Converter:
    space: Space
    unit: Unit
    axis_units: Floats
    widen: bool

    def convert_optional(self, value: object, argument: str) -> float | None:
        return None if value is None else convert_amount(value, self.unit, argument)

    def convert_decay(self, decay: Decay, unit: Unit, argument: str) -> FloatDecay:
        """Lengths that are not proportional to `axis_units` count as their longest, which is conservative."""
        lengths = _measure_decay(decay, self.space, argument, self.widen)
        return decay.to_floats(unit, float((lengths / self.axis_units).max()), argument)

    def convert_covariance(self, term: Decay, is_exact: bool) -> CovarianceTerm:
        field_decay = self.convert_decay(term, self.unit.get_squared_unit(), "covariance")
        lengths = _measure_decay(term, self.space, "covariance", self.widen)
        anisotropy = term.anisotropy if isinstance(term, CorrelationDecay) else None
        if anisotropy and (self.space.plane is None or (self.space.sphere and anisotropy.centre is None)):
            anisotropy, is_exact = None, False  # the longest range is an upper bound in every direction
        is_proportional = np.allclose(lengths, self.axis_units * field_decay.length, rtol=1e-12, atol=0)
        if is_proportional and anisotropy is None and field_decay.length < np.inf:
            field_map = DistanceMap.from_lengths(self.space, self.axis_units)
            return CovarianceTerm(field_map, field_decay, field_decay, is_exact)
        distance_map = DistanceMap.from_lengths(self.space, lengths, anisotropy)
        return CovarianceTerm(distance_map, replace(field_decay, length=1.0), field_decay, is_exact)

    def convert_influence(self, influence: Influence) -> FloatInfluence:
        bound = self.convert_optional(influence.bound, "bound")
        std = min(convert_amount(influence.std, self.unit, "std"), np.inf if bound is None else bound)
        step = 1.0 if influence.step is None else measure_lengths(self.space, influence.step, "step", widen=False)[0]
        structure, names = influence.structure, self.space.names
        if isinstance(structure, Filter) and self.space.input_names and not self.space.sphere:
            structure = structure.transpose_axes([self.space.input_names.index(name) for name in names])
        return FloatInfluence(structure, std, bound, influence.distribution, float(step), influence.is_linear)


def convert_assumptions(assumptions: object, space: Space, unit: Unit, *, widen: bool = True) -> Field:
    """Convert `assumptions` for sites in `space` and data in `unit`. Without `widen`, lengths are nominal."""
    if not isinstance(assumptions, StatedAssumptions):
        raise InputError(
            f"assumptions must be an xned.NED, not {type(assumptions).__name__}. Wrap a Dependence as "
            "NED.gaussian(model), and a decay as NED(std=..., decay=...)."
        )
    converter = _Converter(space, unit, _compute_axis_units(assumptions, space, widen), widen)
    bound = np.inf if assumptions.bound is None else convert_amount(assumptions.bound, unit, "bound")
    terms = assumptions.covariance.terms if assumptions.covariance else ()
    mixing = converter.convert_decay(assumptions.mixing, Unit(), "mixing") if assumptions.mixing else None
    moment, tail = assumptions.moment, assumptions.tail
    finite_range = mixing.length if mixing and assumptions.model == "finite range" else None
    return Field(
        DistanceMap.from_lengths(space, converter.axis_units),
        std=min(convert_amount(assumptions.std, unit, "std"), bound),
        bound=bound,
        decay=converter.convert_decay(assumptions.decay, unit, "decay") if assumptions.decay else None,
        mixing=mixing,
        covariance_terms=tuple(converter.convert_covariance(term, assumptions.is_covariance_exact) for term in terms),
        p=assumptions.p,
        mean_absolute=converter.convert_optional(assumptions.mean_absolute, "mean_absolute"),
        moment=moment and (moment[0], convert_amount(moment[1], unit, "moment")),
        tail=tail and (convert_amount(tail[0], unit, "tail"), convert_amount(tail[1], unit, "tail")),
        is_gaussian=assumptions.distribution == "gaussian",
        subgaussian=assumptions.subgaussian,
        influence=assumptions.influence and converter.convert_influence(assumptions.influence),
        independence_distance=0.0 if assumptions.model == "independent" else finite_range,
    )


def build_field(assumptions: object, sites: Observations, *, widen: bool = True) -> Field:
    """Convert `assumptions` for `sites`, and check that they fit its row count and axes."""
    field = convert_assumptions(assumptions, sites.space, sites.unit, widen=widen)
    if field.mixing is not None and isinstance(assumptions, StatedAssumptions):
        # No two sets of innovations have more sites than the sample.
        scale = field.mixing.scale * float(sites.row_count) ** assumptions.tau
        field = replace(field, mixing=replace(field.mixing, scale=scale))
    if field.influence is not None:
        field.influence.structure.check_row_count(sites.row_count)
    profiles = [term.decay.profile for term in field.covariance_terms]
    if sites.space.plane is None and any(isinstance(p, CorrelationDecay) and p.anisotropy for p in profiles):
        raise InputError(f"dependence is anisotropic, but {sites.space.names} has no plane. Leave out the anisotropy.")
    return field
