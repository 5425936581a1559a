"""`KrigingOptions`: the validated options of a kriging estimator."""

from typing import NamedTuple

import xarray as xr

from xned.diagnostics.model import Dependence
from xned.engine.covariance import FAMILIES
from xned.errors import InputError
from xned.labelled.numbers import read_integer_option

MAX_NEIGHBORS = 2000  # a packet's systems then take 256 MB


class KrigingOptions(NamedTuple):
    neighbor_count: int | None = None  # None selects the default
    dependence: Dependence | str | None = None  # a model, the name of a family to fit, or None to select one too
    error_variance: xr.Variable | None = None  # of each observation, in addition to the nugget; zero is exact


def read_kriging_options(neighbors: object, dependence: object, row_count: int) -> KrigingOptions:
    """Validate the `neighbors` and `dependence` of `krige`."""
    neighbor_count = None if neighbors is None else min(read_integer_option(neighbors, "neighbors", 1), row_count)
    if neighbor_count and neighbor_count > MAX_NEIGHBORS:
        raise InputError(
            f"neighbors={neighbors} is over the limit of {MAX_NEIGHBORS}. Give fewer; 32 is usually enough."
        )
    if isinstance(dependence, str) and dependence.lower() in FAMILIES:
        return KrigingOptions(neighbor_count, dependence.lower())
    if not isinstance(dependence, Dependence | None):
        raise InputError(
            f"dependence={dependence!r} is not understood. Give a xned.Dependence, one of the families "
            f"{list(FAMILIES)} to have it fitted, or None to have the family selected too."
        )
    return KrigingOptions(neighbor_count, dependence)
