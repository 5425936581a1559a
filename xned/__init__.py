"""Kernel regression, dependence diagnostics and Bernstein bounds for irregular observations in xarray.

Importing this package registers ``DataArray.ned``. numba, dask and pint are imported on first use.
"""

from xned.accessor import NedAccessor
from xned.errors import InputError, XnedWarning
from xned.options import set_options
lazy from xned.bounds.assumptions import NED
lazy from xned.bounds.bernstein import bernstein
lazy from xned.bounds.decay import Algebraic, Geometric
lazy from xned.bounds.plots import plot_sensitivity, plot_tail
lazy from xned.bounds.rate import check_rate
lazy from xned.bounds.sensitivity import sensitivity
lazy from xned.bounds.theorem import Theorem
lazy from xned.curves.fit import CurveFit
lazy from xned.curves.metrics import L2, PCA, PLS, Derivative, Precomputed
lazy from xned.curves.regress import regress_curves
lazy from xned.curves.small_ball import small_ball
lazy from xned.diagnostics.estimation import dependence
lazy from xned.diagnostics.geometry import geometry
lazy from xned.diagnostics.linear_model.coefficients import estimate_coefficients
lazy from xned.diagnostics.linear_model.correlation import estimate_correlation
lazy from xned.diagnostics.linear_model.difference import compare_means
lazy from xned.diagnostics.linear_model.false_discovery import adjust_pvalues
lazy from xned.diagnostics.linear_model.trend import estimate_trend
lazy from xned.diagnostics.mean import mean
lazy from xned.diagnostics.memory import memory
lazy from xned.diagnostics.model import Dependence
lazy from xned.diagnostics.moran import moran
lazy from xned.diagnostics.plots import plot
lazy from xned.diagnostics.variogram import variogram
lazy from xned.fits.dataset_fit import DatasetFit
lazy from xned.fits.fit import Fit
lazy from xned.fits.folds import Folds
lazy from xned.kriging.fit import KrigingFit
lazy from xned.kriging.gap_filling import fill_gaps
lazy from xned.kriging.krige import krige
lazy from xned.regression.kernel import Kernel
lazy from xned.regression.losses import Psi
lazy from xned.regression.minimum_radius import MinimumRadius
lazy from xned.regression.regress import regress
lazy from xned.regression.robust import RobustFit
lazy from xned.sparse.fit import SparseFit
lazy from xned.sparse.regress import regress_sparse

__version__ = "0.1.0"

__all__ = [
    "L2",
    "NED",
    "PCA",
    "PLS",
    "Algebraic",
    "CurveFit",
    "DatasetFit",
    "Dependence",
    "Derivative",
    "Fit",
    "Folds",
    "Geometric",
    "InputError",
    "Kernel",
    "KrigingFit",
    "MinimumRadius",
    "NedAccessor",
    "Precomputed",
    "Psi",
    "RobustFit",
    "SparseFit",
    "Theorem",
    "XnedWarning",
    "adjust_pvalues",
    "bernstein",
    "check_rate",
    "compare_means",
    "dependence",
    "estimate_coefficients",
    "estimate_correlation",
    "estimate_trend",
    "fill_gaps",
    "geometry",
    "krige",
    "mean",
    "memory",
    "moran",
    "plot",
    "plot_sensitivity",
    "plot_tail",
    "regress",
    "regress_curves",
    "regress_sparse",
    "sensitivity",
    "set_options",
    "small_ball",
    "variogram",
]
