"""The variance of a window's mean, averaged over the decompositions and parameters that the data allow."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from xned.covariance.candidate import Candidate
from xned.covariance.model import CovarianceModel
from xned.covariance.posterior import sample_parameters
from xned.covariance.trend.selection import TrendSelection
from xned.covariance.vecchia import evaluate_likelihood
from xned.engine.compiling import Floats

_NODE_COUNTS, _MIN_NODE_COUNT = (24, 10), 3  # in all, for a small and a large sample; and of one decomposition
_LARGE_TERM_COUNT = 1000  # from which the posterior is nearly normal
_PAIR_COUNT, _WINDOW_COUNT = 4096, 8
_TAIL = 0.025  # the probability at which Student's distribution is matched to the mixture
_MIN_DEGREES_OF_FREEDOM = 5.0  # with fewer, simultaneous limits would be far wider than the mixture's
_MAX_DEFICIT = 4.0  # in score: a worse decomposition is omitted
_TEMPERING = 0.7  # of the scores, since the window was fitted to whatever made the best one win


class Inflation(NamedTuple):
    """The error of an estimate is ``factor`` times its standard error under the selected model, times Student's t."""

    factor: float = 1.0
    degrees_of_freedom: float = np.inf


class ErrorPosterior:
    """Weighted models of the errors, in the variance unit of the selected one."""

    def __init__(self, selection: TrendSelection) -> None:
        terms, axes, best = selection.terms, selection.axes, selection.selected
        replicate = max(selection.replicates, key=lambda replicate: replicate.site_count)
        self._locations = replicate.points[: axes.location.axis_count]
        self._predictors = (selection.domain.projection @ replicate.points)[axes.predictor_rows]
        self._selected = best.candidate.build_error_model(axes.location)
        deficits = np.array([selection.readings[0].score - reading.score for reading in selection.readings])
        probabilities = special.softmax(np.where(deficits < _MAX_DEFICIT, -_TEMPERING * deficits, -np.inf))
        if rival := selection.rival:  # the limits must hold under either reading
            probabilities = (probabilities + [reading is rival for reading in selection.readings]) / 2
        self._models: list[CovarianceModel] = []
        is_large = bool(terms.counts.sum() > _LARGE_TERM_COUNT)
        self._weights, node_count = np.empty(0), _NODE_COUNTS[is_large]
        for reading, probability in zip(selection.readings, probabilities, strict=True):
            nodes: list[Candidate] = [reading.candidate]
            weights = np.ones(1)
            if not probability:
                continue
            if reading.candidate.errors:
                nodes, weights = sample_parameters(
                    terms, reading.optimum, max(round(probability * node_count), _MIN_NODE_COUNT)
                )
            if is_large:  # the importance weights of so few nodes would understate the dispersion
                weights = np.sqrt(weights)
            self._weights = np.append(self._weights, probability * weights / weights.sum())
            for node in nodes:
                ratios = (
                    evaluate_likelihood(terms, node.build_quadratic_model()).residual_sums
                    / best.optimum.evaluation.residual_sums
                )
                model = replace(reading.candidate, parameters=node.parameters).build_error_model(axes.location)
                self._models.append(model.scale_variance(np.exp(np.log(ratios).mean())))

    def _sample_lags(self, window_fraction: float) -> Floats:
        """Return the lags, as (axes, pairs), between distinct sites of windows that hold a fraction of all sites."""
        site_count, generator = self._predictors.shape[1], np.random.default_rng(0)
        size = int(np.clip(round(window_fraction * site_count), 2, site_count))
        distances = np.linalg.norm(self._predictors[:, :_WINDOW_COUNT, None] - self._predictors[:, None], axis=0)
        windows = np.argsort(distances.round(9), axis=1, kind="stable")
        first, offsets = generator.integers([[0], [1]], size, (2, _PAIR_COUNT))
        owners = np.arange(_PAIR_COUNT) % len(windows)
        return (
            self._locations[:, windows[owners, first]] - self._locations[:, windows[owners, (first + offsets) % size]]
        )

    def compute_inflation(self, window_count: float, site_count: float) -> Inflation:
        """Return the inflation of a mean of `window_count` neighbors among `site_count` observations."""
        lags, own_fraction = self._sample_lags(window_count / site_count), 1 / max(window_count, 1)

        def compute_variance(model: CovarianceModel) -> float:
            return float(own_fraction * model.variance + (1 - own_fraction) * model.compute_covariance(lags).mean())

        logarithms = np.log([compute_variance(model) / compute_variance(self._selected) for model in self._models])
        deviations, weights = np.exp(logarithms / 2), self._weights
        radius = optimize.brentq(lambda r: weights @ special.ndtr(-r / deviations) - _TAIL, 0, 3 * deviations.max())
        dispersion = float(weights @ (logarithms - weights @ logarithms) ** 2)
        degrees_of_freedom = max(2 / max(dispersion, 1e-9), _MIN_DEGREES_OF_FREEDOM)
        radius = max(radius, -special.ndtri(_TAIL))  # doubt never narrows the limits
        return Inflation(-radius / special.stdtrit(degrees_of_freedom, _TAIL), degrees_of_freedom)
