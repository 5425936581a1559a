"""``DataArray.ned.regress_sparse``: from a response and many predictors to a SparseFit."""

import xarray as xr
from numpy.typing import ArrayLike

from xned.engine.sparse.loss import LocalFitOptions
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits.error_model import DependenceLike, read_dependence
from xned.fits.folds import Folds, read_select
from xned.labelled.aliases import DimsLike, VariablesLike
from xned.labelled.directions import check_not_direction
from xned.labelled.location import read_location
from xned.labelled.numbers import read_choice_option, read_integer_option, read_real_option
from xned.labelled.observations import Observations, read_values
from xned.labelled.sample import Sample
from xned.labelled.settings import with_default_settings
from xned.regression.error_source import ErrorSource
from xned.sparse.candidates import find_distinct_rows
from xned.sparse.estimator import SparseEstimator
from xned.sparse.fit import SparseFit
from xned.sparse.penalized import PenalizedFit
from xned.sparse.predictors import Predictors
from xned.sparse.problem import Problem, build_index_space
from xned.sparse.search import MAX_SUPPORT_SIZE
from xned.sparse.selection import MIN_ROW_COUNT, SearchOptions

MAX_DIMENSION = 6

# (L2, L1) penalties. The lasso has a small L2 penalty, so that its solution is unique.
_INNER_PENALTIES = {"ridge": (0.01, 0.0), "lasso": (0.002, 0.003)}


@with_default_settings
def regress_sparse(
    data: xr.DataArray,
    predictors: xr.DataArray,
    along: DimsLike,
    *,
    degree: int = 1,
    max_dimension: int = 4,
    penalty: float = 1.0,
    inner: str = "ridge",
    inner_strength: float = 0.0,
    select: str | Folds = "dependence",
    start: ArrayLike | None = None,
    location: VariablesLike | None = None,
    dependence: DependenceLike = None,
    seed: int = 0,
) -> SparseFit:
    """Estimate m in Y = m(T X) + e, finding the few variables and the few directions T that matter.

    There may be far more variables than observations, and nothing needs tuning. The search computes at the call.

    Parameters
    ----------
    predictors : DataArray
        Has the response's dimensions, and `along`. The variables may differ in scale, and may have gaps.
    along : str or list of str
        The dimensions that list the variables, such as "gene", or a field's ["lat", "lon"].
    degree : {0, 1, 2, 3}
        Of the local polynomial in the indices.
    max_dimension : int
        The maximum number of directions, up to 6.
    penalty : float
        Multiplies the penalty on each variable and each direction. More gives a smaller model.
    inner : {"ridge", "lasso"}
        The penalty on the local polynomials' coefficients. During the search its strength is small and fixed.
    inner_strength : float
        Its strength in the final fit, for coefficients in standard deviations of the response per bandwidth. About
        0.01 is mild. A straight line is never penalised.
    select : {"dependence", "loo"} or Folds
        What is minimised: the error of predicting each observation, or each fold, from the rest. By default,
        blocks of consecutive rows are the folds if such rows are correlated, and otherwise single observations are.
        The blocks of `Folds` are measured along `location`.
    start : DataArray or array, optional
        Directions to search from, like `SparseFit.directions`. Their lengths do not matter, and variables that
        a DataArray does not name have weight zero.
    location : str, DataArray, or a list of them, optional
        Along which the errors are dependent, for intervals. By default the position and time among the response's
        coordinates, or else the order of the rows.
    dependence : Dependence or "independent", optional
        The model of the errors, for intervals. By default it is estimated.
    seed : int
        For the random assignment of observations to folds, groups and subsamples.

    Returns
    -------
    SparseFit

    References
    ----------
    Cheung and Lee, "High-dimensional local polynomial regression with variable selection and dimension reduction".

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> x = xr.DataArray(np.random.default_rng(0).normal(size=(200, 300)), dims=("sample", "gene"))
    >>> y = np.tanh(x.isel(gene=7) - x.isel(gene=42))
    >>> fit = y.ned.regress_sparse(x, "gene")
    >>> fit.selected.values, fit.dimension
    (array([ 7, 42]), 1)
    """
    check_not_direction(data, "regress_sparse")
    penalty = read_real_option(penalty, "penalty", 0, strict=True)
    inner_strength = read_real_option(inner_strength, "inner_strength", 0)
    local_fit = LocalFitOptions(
        read_integer_option(degree, "degree", 0, 3),
        *_INNER_PENALTIES[read_choice_option(inner, "inner", ("ridge", "lasso"))],
    )
    max_rank = read_integer_option(max_dimension, "max_dimension", 1, MAX_DIMENSION)
    select = read_select(select)
    candidates = Predictors.from_arguments(data, predictors, along)
    start_model = candidates.read_start(start, max_rank, MAX_SUPPORT_SIZE)
    search_options = SearchOptions(
        local_fit, max_rank, penalty, read_integer_option(seed, "seed", 0), select == "dependence", start_model
    )

    values, unit = read_values(data)
    flat_values = values.values.astype(float).ravel()
    rows = find_distinct_rows(candidates.matrix, flat_values, search_options.seed)
    if (row_count := len(rows.values)) < MIN_ROW_COUNT:
        raise InputError(f"Only {row_count} observations have a value and predictors. Give at least {MIN_ROW_COUNT}.")
    table = Table((xr.zeros_like(values, float),), values=(values,))
    unfitted = Sample.from_observations(Observations(data, unit, build_index_space(1), (), table, data.dims))
    # Validate `location` and `dependence` before the search.
    source = ErrorSource(
        unfitted, read_location(unfitted.observations, location, default_to_row_index=True), read_dependence(dependence)
    )
    is_lasso = local_fit.lasso > 0
    final_fit = PenalizedFit(inner_strength * (float(rows.values.std()) if is_lasso else 1), is_lasso)
    problem = Problem(
        source.location.sites, candidates, rows, search_options, select, location, source.dependence, final_fit
    )
    return SparseFit(SparseEstimator(problem))
