"""Semi-metrics: each is a linear map, learned from the training curves, followed by the Euclidean distance."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.numbers import read_integer_option

type DistanceFunction = Callable[[Floats, Floats], ArrayLike]  # of two curves, or of two stacks of curves
type MetricLike = SemiMetric | DistanceFunction

_MAX_LANDMARK_COUNT = 400  # in multidimensional scaling, whose cost is cubic
_RANK_TOLERANCE = 1e-12  # fraction of the leading variance below which a component is rounding error


def compute_sqrt_weights(grid: Floats) -> Floats:
    """Compute the square roots of the trapezoid rule's weights."""
    return np.sqrt(np.convolve(np.diff(grid), [0.5, 0.5]))


def compute_principal_axes(features: Floats, count: int) -> Floats:
    """Compute at most `count` principal axes, as columns, from the smaller of the two Gram matrices."""
    centred = features - features.mean(axis=0)
    is_wide = centred.shape[1] > len(centred)
    variances, axes = np.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    kept = np.flatnonzero(variances > _RANK_TOLERANCE * max(variances[-1], 0))[::-1][:count]
    return centred.T @ axes[:, kept] / np.sqrt(variances[kept]) if is_wide else axes[:, kept]


class SemiMetric(ABC):
    supervised: ClassVar[bool] = False  # depends on the responses, so each fold must refit it

    @property
    def unit_exponent(self) -> float:
        """The exponent of the argument's unit in the unit of a distance."""
        return 0.5

    @abstractmethod
    def fit_linear_map(self, grid: Floats, curves: Floats, responses: Floats) -> Floats:
        """Fit the map, as a (nodes, features) matrix or its diagonal. `responses` is (slices, curves)."""


@dataclass(frozen=True)
class L2(SemiMetric):
    """The square root of the integral of the squared difference between two curves, by the trapezoid rule.

    Examples
    --------
    >>> import xned
    >>> xned.L2()
    L2()
    """

    def fit_linear_map(self, grid: Floats, curves: Floats, responses: Floats) -> Floats:
        return compute_sqrt_weights(grid)


@dataclass(frozen=True)
class Derivative(SemiMetric):
    """`L2` between the derivatives of least-squares splines, which ignores offsets and, from order 2, slopes.

    Parameters
    ----------
    order : int
        From 0 to 4. The splines have the degree ``order + 2``.
    knots : int, optional
        Interior knots; fewer smooth more. By default a quarter of the grid's nodes, and at most 20.

    Examples
    --------
    >>> import xned
    >>> xned.Derivative(1)
    Derivative(order=1, knots=None)
    """

    order: int = 2
    knots: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", read_integer_option(self.order, "order", 0, 4))
        object.__setattr__(self, "knots", None if self.knots is None else read_integer_option(self.knots, "knots", 0))

    @property
    def unit_exponent(self) -> float:
        return 0.5 - self.order

    def fit_linear_map(self, grid: Floats, curves: Floats, responses: Floats) -> Floats:
        node_count, span = len(grid), grid[-1] - grid[0]
        if node_count <= self.order:
            raise InputError(
                f"metric={self!r} needs over {self.order} points; the curves have {node_count}. Lower the order."
            )
        degree, positions = min(self.order + 2, node_count - 1), (grid - grid[0]) / span
        interior_knot_count = min(
            min(20, node_count // 4) if self.knots is None else self.knots, node_count - degree - 1
        )
        knots = np.r_[
            [0.0] * degree, np.quantile(positions, np.linspace(0, 1, interior_knot_count + 2)), [1.0] * degree
        ]
        basis = BSpline(knots, np.eye(interior_knot_count + degree + 1), degree)
        derivatives = compute_sqrt_weights(grid)[:, None] * basis(positions, self.order) / span**self.order
        # The triangular factor gives the same distances from one feature for each spline.
        return (np.linalg.qr(derivatives, mode="r") @ np.linalg.pinv(basis(positions))).T


@dataclass(frozen=True)
class _ComponentMetric(SemiMetric):
    n: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", read_integer_option(self.n, "n", 1))


@dataclass(frozen=True)
class PCA(_ComponentMetric):
    """The distance between the leading principal component scores, which are not whitened.

    Parameters
    ----------
    n : int
        The number of components.

    Examples
    --------
    >>> import xned
    >>> xned.PCA()
    PCA(n=4)
    """

    n: int = 4

    def fit_linear_map(self, grid: Floats, curves: Floats, responses: Floats) -> Floats:
        sqrt_weights = compute_sqrt_weights(grid)
        return sqrt_weights[:, None] * compute_principal_axes(curves * sqrt_weights, self.n)


@dataclass(frozen=True)
class PLS(_ComponentMetric):
    """The distance between partial least squares scores: the directions that covary most with the response.

    All slices share the directions, each of which has length one.

    Parameters
    ----------
    n : int
        The number of components.

    Examples
    --------
    >>> import xned
    >>> xned.PLS(5)
    PLS(n=5)
    """

    n: int = 3
    supervised: ClassVar[bool] = True

    def fit_linear_map(self, grid: Floats, curves: Floats, responses: Floats) -> Floats:
        sqrt_weights, present = compute_sqrt_weights(grid), ~np.isnan(responses)
        features = curves - curves.mean(axis=0)
        features *= sqrt_weights
        means = np.nansum(responses, axis=1, keepdims=True) / np.maximum(present.sum(axis=1, keepdims=True), 1)
        cross_covariance = (np.where(present, responses - means, 0.0) @ features).T
        rotations, loadings = np.empty((2, len(grid), 0))
        tolerance = 1e-10 * np.linalg.norm(cross_covariance)
        while rotations.shape[1] < min(self.n, *features.shape) and np.linalg.norm(cross_covariance) > tolerance:
            direction = np.linalg.svd(cross_covariance, full_matrices=False)[0][:, 0]
            rotation = direction - rotations @ (loadings.T @ direction)
            score = features @ rotation
            loading = score @ features / (score @ score)
            cross_covariance = cross_covariance - np.outer(loading, rotation @ cross_covariance)
            rotations, loadings = np.c_[rotations, rotation], np.c_[loadings, loading]
        return sqrt_weights[:, None] * rotations / np.linalg.norm(rotations, axis=0)


@dataclass(frozen=True)
class Precomputed(SemiMetric):
    """Declares that `curves` holds distances: from each observation or target to each training curve, along `along`.

    The scores of ``local="scores"`` are then those of classical multidimensional scaling.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> x = xr.DataArray(np.arange(20.0), dims="case")
    >>> distances = abs(x - x.rename(case="other"))
    >>> fit = (2 * x).ned.regress_curves(distances, "other", metric=xned.Precomputed())
    >>> round(float(fit.predict(abs(7.5 - x.rename(case="other")))), 6)
    15.0
    """

    @property
    def unit_exponent(self) -> float:
        return 0

    def fit_linear_map(self, grid: Floats, curves: Floats, responses: Floats) -> Floats:
        """Map squared distances to coordinates. The last column of `curves` is the index of each one's own column."""
        landmarks = curves[:: -(-len(curves) // _MAX_LANDMARK_COUNT)]
        columns = landmarks[:, -1].astype(int)
        products = -0.5 * landmarks[:, columns] ** 2
        products = (products + products.T) / 2
        products -= products.mean(axis=0)
        variances, axes = np.linalg.eigh(products - products.mean(axis=1, keepdims=True))
        # The most negative eigenvalue shows how far the distances are from Euclidean, by rounding or otherwise.
        is_kept = variances > max(_RANK_TOLERANCE * variances[-1], -variances[0])
        matrix = np.zeros((curves.shape[1], max(is_kept.sum(), 1)))
        matrix[columns, : is_kept.sum()] = -0.5 * axes[:, is_kept] / np.sqrt(variances[is_kept])
        return matrix
