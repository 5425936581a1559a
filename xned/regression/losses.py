"""The options `robust` and `quantile`, and the score function of each loss."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from xned.engine.compiling import Floats
from xned.engine.local.losses import (
    BISQUARE,
    HUBER,
    MEDIAN,
    QUANTILE,
    TABLE_CELL_COUNT,
    TABLE_MIDPOINT,
    TABULATED,
    TUNING_CONSTANTS,
    Loss,
)
from xned.errors import InputError
from xned.labelled.numbers import read_choice_option, read_probability_option
from xned.regression.kernel import Kernel

_NAMED_LOSSES = {"huber": HUBER, "bisquare": BISQUARE, "median": MEDIAN}
_NODE_POSITIONS = np.linspace(0, 1, TABLE_CELL_COUNT + 1)
_EXTREME_RESIDUAL = 1e12  # in scales; it stands for infinity, and its inverse for zero


@dataclass(frozen=True)
class Psi:
    """As `robust`: the M-estimator with your own score function.

    Parameters
    ----------
    function : callable
        Of residuals divided by the local scale. It must be odd, bounded and continuous, and not negative for
        positive residuals. It is tabulated once, so it need not be fast, vectorized or picklable.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> y = xr.DataArray([0.0, 1, 2, 1000, 4, 5, 6], coords={"x": range(7)})
    >>> cauchy = xned.Psi(lambda u: u / (1 + (u / 2.385) ** 2))
    >>> round(float(y.ned.regress("x", bandwidth=9, robust=cauchy).predict(x=3)), 3)
    3.0
    """

    function: Callable[[Floats], ArrayLike]
    loss: Loss = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"Psi has function={self.function!r}, which is not callable. Give one such as numpy.tanh.")
        name = f"Psi({getattr(self.function, '__name__', type(self.function).__name__)})"
        object.__setattr__(
            self, "loss", Loss(TABULATED, name, table_bytes=_tabulate_score(self.function, name).tobytes())
        )


def _evaluate_score(function: Callable[[Floats], ArrayLike], residuals: Floats) -> Floats:
    with np.errstate(all="ignore"):
        try:
            return np.broadcast_to(np.asarray(function(residuals.copy()), float), residuals.shape)
        except TypeError, ValueError:  # a function of one number
            return np.vectorize(function, [float])(residuals)


def _tabulate_score(function: Callable[[Floats], ArrayLike], name: str) -> Floats:
    """Return the table of `Loss`, scaled so that the largest weight is one."""
    inner = _NODE_POSITIONS[1:-1]
    nodes = np.r_[1 / _EXTREME_RESIDUAL, TABLE_MIDPOINT * inner / (1 - inner), _EXTREME_RESIDUAL]
    scores, mirrored = _evaluate_score(function, nodes), _evaluate_score(function, -nodes)
    magnitude = np.abs(scores[:-1]).max()
    conditions = {
        "finite": lambda: np.isfinite([scores, mirrored]).all(),
        "odd": lambda: np.allclose(scores, -mirrored, rtol=1e-9, atol=1e-9 * magnitude),
        "positive for small positive residuals, and nowhere negative for larger ones": lambda: (
            scores[1] > 0 and scores.min() >= -1e-9 * magnitude
        ),
        "bounded": lambda: scores[-1] <= 1.1 * magnitude,
        "continuous at 0 (for the sign function, give robust='median')": lambda: scores[0] <= 1e-6 * magnitude,
    }
    for condition, is_met in conditions.items():
        if not is_met():
            raise InputError(f"The function of {name} must be {condition}. Give one such as numpy.tanh.")
    weights = scores.clip(0) / nodes
    weights[0], weights[-1] = weights[1], 0.0
    return np.c_[weights, np.gradient(weights * nodes, nodes)] / weights.max()


def read_robust(robust: object, kernel: Kernel, quantile: object = None) -> Loss | None:
    """Return the loss that `robust` or `quantile` asks for, or None for least squares."""
    is_robust = robust is not None and robust is not False
    if quantile is not None:
        if is_robust:
            raise InputError(
                f"Both robust={robust!r} and quantile={quantile!r} were given. A quantile needs no robust."
            )
        probability = read_probability_option(quantile, "quantile")
        loss = Loss(QUANTILE, f"quantile {probability:g}", probability)
    elif isinstance(robust, Psi):
        loss = robust.loss
    elif callable(robust):
        raise InputError(f"robust={robust!r} is a bare function. Wrap a score function as xned.Psi(function).")
    elif is_robust:
        name = read_choice_option(robust, "robust", tuple(_NAMED_LOSSES))
        loss = Loss(_NAMED_LOSSES[name], name)
    else:
        return None
    if kernel.order > 2:
        raise InputError(f"The loss {loss} needs positive weights, but the kernel has negative lobes. Use order 2.")
    return loss


def _interpolate_table(standardized: Floats, loss: Loss, column: int) -> Floats:
    return np.interp(1 - TABLE_MIDPOINT / (standardized + TABLE_MIDPOINT), _NODE_POSITIONS, loss.table[:, column])


def compute_score_weights(standardized: Floats, loss: Loss) -> Floats:
    """Return psi(u) / u at absolute residuals in scales. A median or a quantile has none, and gets Huber's."""
    if loss.code == TABULATED:
        return _interpolate_table(standardized, loss, 0)
    if loss.code == BISQUARE:
        return (1 - np.minimum(standardized / loss.tuning_constant, 1) ** 2) ** 2
    return TUNING_CONSTANTS[HUBER] / np.maximum(standardized, TUNING_CONSTANTS[HUBER])


def compute_score_slopes(standardized: Floats, loss: Loss) -> Floats:
    """Return psi'(u). A median or a quantile has a step of 2 at zero, which is spread over a short interval."""
    if loss.code == TABULATED:
        return _interpolate_table(standardized, loss, 1)
    if loss.code == BISQUARE:
        ratio = np.minimum(standardized / loss.tuning_constant, 1) ** 2
        return (1 - ratio) * (1 - 5 * ratio)
    if loss.code == HUBER:
        return (standardized <= loss.tuning_constant).astype(float)
    half_width = np.sqrt(loss.quantile * (1 - loss.quantile))
    return (standardized <= half_width) / half_width


def compute_min_mean_slope(loss: Loss) -> float:
    """Return a floor on the estimated mean of psi': about a third of that under normal errors."""
    if loss.code == QUANTILE:  # a heavy tail has a far lower density than the normal one
        return min(loss.quantile, 1 - loss.quantile) / 4
    if loss.code == TABULATED:
        return min(compute_score_slopes(special.ndtri(0.5 + _NODE_POSITIONS[:-1] / 2), loss).mean() / 3, 0.25)
    return 0.25
