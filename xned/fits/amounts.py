"""Whether data are an amount that cannot be negative, such as rain, a concentration or a speed."""

import functools
import re

import numpy as np
import xarray as xr
from scipy import special

from xned.chunked.reduce import compute_together
from xned.chunked.subsample import draw_subsample
from xned.engine.table import Table
from xned.labelled.observations import Observations
from xned.labelled.units import Unit

_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# A quantity derived in one of these ways has either sign, whatever it was derived from.
_SIGNED_MODIFIER = re.compile(
    r"anom(al[a-z]*)?|[a-z]*anom|departures?|diff(erence)?s?|delta|changes?|trends?|tendency|slope|gradient|bias"
    r"|resid(ual)?s?|net|minus|balance|log(?!ger)[a-z]*|ln|standardi[sz]ed|(east|north|up|down)ward|zonal|meridional"
    r"|component"
)
_TEMPERATURE = re.compile(r"[a-z]*temp(erature)?s?|t(as)?(min|max|mean|avg)|tas|sst|lst|theta|dewpoint")
_AMOUNT = re.compile(
    r"[a-z]*(rain(fall)?|precip[a-z]*)|prec|prcp|ppt|pr|tp|snow[a-z]*|swe|conc(entration)?s?|[a-z]*speed|wspd|gust"
    r"|discharge|runoff|streamflow|humidity|moisture|salinity|turbidity|chl[a-z]*|biomass|thickness|density|amount"
    r"|content|fraction|counts?|abundance|pm|aod|ozone|oxygen|nitrate|irradiance|porosity|permeability|swh|wave"
)
_SIGNED_QUANTITY = re.compile(r"elev(ation)?|alt(itude)?|height|topo[a-z]*|bathymetry|level|head|velocity|[uv](wnd)?")
_TEMPERATURE_UNIT = Unit("K")
_CONCENTRATION_UNITS = tuple(map(Unit, ("kg m-3", "mol m-3", "mol kg-1", "m-3")))
_RATIO_UNIT = re.compile(r"pp[mbt]v?|[mµμun]?g ?(/ ?k?g|k?g\^?-1)", re.IGNORECASE)
# Without metadata, zero counts as a limit if a normal sample would hold this many negative values, and there are none.
_MIN_EXPECTED_NEGATIVE_COUNT = 2.0


def classify_metadata(data: xr.DataArray, unit: Unit) -> bool | None:
    """Return whether the names and the unit describe an amount or a signed quantity; None if they do not tell."""
    names = data.name, data.attrs.get("standard_name"), data.attrs.get("long_name")
    tokens = [token.lower() for name in names for token in _TOKEN.findall(str(name or ""))]

    def has_token(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, tokens))

    def has_dimension(other: Unit) -> bool:
        return unit.is_specified and unit.compute_conversion(other) is not None

    if has_token(_SIGNED_MODIFIER) or has_dimension(_TEMPERATURE_UNIT):
        return False
    if has_token(_AMOUNT) or any(map(has_dimension, _CONCENTRATION_UNITS)) or _RATIO_UNIT.fullmatch(unit.label or ""):
        return True
    return False if has_token(_TEMPERATURE) or has_token(_SIGNED_QUANTITY) else None


class ValueProbe:
    """What the values say about their range. Lazy data are computed once, on first use."""

    def __init__(self, observations: Observations) -> None:
        self.observations = observations

    @functools.cached_property
    def subsample(self) -> Table:
        """Its values are NaN at invalid observations."""
        (subsample,) = compute_together(draw_subsample(self.observations.build_blocks()))
        table = subsample.table
        return table._replace(values=(np.where(table.compute_valid_mask(), table.values[0], np.nan).astype(float),))

    @functools.cached_property
    def is_amount(self) -> bool:
        if (is_named_amount := classify_metadata(self.observations.data, self.observations.unit)) is False:
            return False
        values = self.subsample.values[0]
        values = values[~np.isnan(values)]
        if not values.size or values.min() < 0:
            return False
        if is_named_amount or np.ptp(values) == 0:
            return bool(is_named_amount)
        return bool(values.size * special.ndtr(-values.mean() / values.std()) >= _MIN_EXPECTED_NEGATIVE_COUNT)
