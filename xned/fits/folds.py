"""Groups of observations that cross-validation leaves out together."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xned.chunked.aliases import Array
from xned.engine.compiling import Floats
from xned.engine.table import hash_rows
from xned.errors import InputError
from xned.labelled.aliases import LengthsLike, VariableLike
from xned.labelled.axes import KM_PER_DEGREE
from xned.labelled.lookup import find_variable
from xned.labelled.numbers import map_elementwise, read_choice_option
from xned.labelled.observations import Observations
from xned.labelled.units import strip_unit


@dataclass(frozen=True, kw_only=True, eq=False)
class Folds:
    """Leave out one group of observations at a time, so that dependent observations do not predict each other.

    Parameters
    ----------
    by : str or DataArray
        Observations with the same label form a fold: a flight line, a cruise, a float. Those without a label
        take no part in the cross-validation.
    block : length or mapping
        Or, observations in the same block of this size do. Predictors that the length does not apply to
        are not divided.

    Examples
    --------
    >>> import xned
    >>> xned.Folds(by="line")
    Folds(by='line', block=None)
    """

    by: VariableLike | None = None
    block: LengthsLike | None = None

    def __post_init__(self) -> None:
        if (self.by is None) == (self.block is None):
            raise InputError("Folds needs one of by and block, as in Folds(by='line') or Folds(block='5 km').")


def read_select(select: object, *extra_choices: str) -> str | Folds:
    return (
        select
        if isinstance(select, Folds)
        else read_choice_option(select, "select", ("dependence", "loo", *extra_choices))
    )


def _hash_labels(labels: np.ndarray) -> Floats:
    flat_labels = np.asarray(labels).ravel()
    if flat_labels.dtype == object:  # 1 and 1.0 must hash equally in every chunk
        flat_labels = np.array(
            [str(int(label) if isinstance(label, float) and label.is_integer() else label) for label in flat_labels],
            object,
        )
    flat_labels = flat_labels + 0 if flat_labels.dtype.kind == "f" else flat_labels  # no negative zero
    codes = pd.util.hash_array(
        flat_labels.astype(object) if flat_labels.dtype.kind in "SUT" else flat_labels
    ) >> np.uint64(12)
    return np.where(pd.isna(labels), np.nan, codes.reshape(np.shape(labels)))


def _compute_cell_indices(values: Floats, side: float | Floats) -> Floats:
    """Return `values` themselves if `side` is zero. The offset makes a boundary site's cell independent of the unit."""
    return np.floor(values / side + 1e-9) if np.all(side) else values


def hash_blocks(*coordinates: Floats, sides: Floats, sphere: bool) -> Floats:
    """Return a code for each site's block. With `sphere`, the first side is in km and spans two `coordinates`."""
    cells = list(map(_compute_cell_indices, coordinates[2 * sphere :], sides[sphere:], strict=True))
    if sphere and sides[0] < np.inf:
        lon, side = coordinates[0] % 360, min(sides[0] / KM_PER_DEGREE, 720.0)
        band = _compute_cell_indices(coordinates[1] + 90, side)
        if side:
            cells_per_band = np.maximum(np.round(360 * np.cos(np.radians((band + 0.5) * side - 90)) / side), 1)
            lon = _compute_cell_indices(lon, 360 / cells_per_band) % cells_per_band
        cells = [band, lon, *cells]
    return np.broadcast_to(hash_rows(cells).astype(float), np.broadcast_shapes(*map(np.shape, coordinates)))


def _hash_blocks_by_sides(sides: Floats, *coordinates: Floats, sphere: bool) -> Floats:
    return hash_blocks(*coordinates, sides=sides.ravel(), sphere=sphere)


def compute_block_codes(observations: Observations, sides: Array) -> xr.Variable:
    """Compute a code for each observation's block. `sides` has an item for each axis, and may be lazy."""
    coordinates = observations.table.coordinates
    return xr.apply_ufunc(
        _hash_blocks_by_sides,
        xr.Variable("xned axis", sides),
        *coordinates,
        input_core_dims=[["xned axis"], *[[]] * len(coordinates)],
        kwargs={"sphere": observations.space.sphere},
        dask="parallelized",
        output_dtypes=[float],
    )


def check_folds(folds: object, argument: str) -> Folds:
    if not isinstance(folds, Folds):
        raise InputError(f"{argument}={folds!r} is not a Folds. Give xned.Folds(by=...) or xned.Folds(block=...).")
    return folds


def compute_fold_codes(folds: Folds, observations: Observations, argument: str) -> xr.Variable:
    """Compute a code for each observation that is equal within a fold."""
    if check_folds(folds, argument).by is not None:
        labels = find_variable(observations.data, folds.by, "Folds(by=...)")
        if set(labels.dims).isdisjoint(observations.sample_dims):
            raise InputError(
                f"Folds(by=...) does not vary along {list(observations.sample_dims)}, so there is only one fold. "
                "Give labels that differ between the observations."
            )
        return xr.Variable(labels.dims, map_elementwise(_hash_labels, strip_unit(labels)[0]))
    return compute_block_codes(observations, observations.space.read_lengths(folds.block, "block", partial=True))
