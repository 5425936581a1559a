"""Type aliases for the arguments of public calls."""

import datetime
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pint
import xarray as xr

if TYPE_CHECKING:
    import matplotlib.axes

# An alias is not evaluated by `inspect.signature`, so matplotlib stays optional.
type Axes = matplotlib.axes.Axes
type QuantityLike = float | np.number | str | pint.Quantity | xr.DataArray
type LengthLike = QuantityLike | datetime.timedelta | np.timedelta64
# One length for all predictors, or one for each predictor name or (lon, lat) pair of names.
type LengthsLike = LengthLike | Mapping[Any, LengthLike]
type VariableLike = str | xr.DataArray
type VariablesLike = VariableLike | Sequence[VariableLike]
type DimsLike = Hashable | Iterable[Hashable]
type TargetsLike = xr.Dataset | xr.DataArray | pd.DataFrame | Mapping[Any, object]
type ChunksLike = int | Literal["auto"] | tuple[int, ...] | Mapping[Any, int | str | tuple[int, ...] | None]
