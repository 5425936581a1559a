"""A fit's window, given or selected, and how it is reported."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from xned.chunked.aliases import MaybeDelayed
from xned.chunked.reduce import call_or_delay, compute_together
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.errors import InputError
from xned.fits import summary
from xned.fits.estimator import LabelledLengths
from xned.labelled.observations import Observations
from xned.labelled.results import build_data_array, build_labelled_lengths, build_length_variable
from xned.labelled.space import get_metric_lengths

_DEGREE_NAMES = ("constant", "linear", "quadratic", "cubic")


def _replace_metric(smoother: Smoother, metric: Metric) -> Smoother:
    return smoother._replace(metric=metric)


def check_window_options(bandwidth: object, neighbors: object) -> None:
    if bandwidth is not None and neighbors is not None:
        raise InputError(
            f"Both bandwidth={bandwidth!r} and neighbors={neighbors!r} were given. Give one of them, or neither to "
            "have it chosen."
        )


class Window(NamedTuple):
    options: Smoother  # all but the metric's scale
    metric: MaybeDelayed[Metric]  # delayed where it follows from lazy predictors
    candidate_scores: Sequence[tuple[Smoother, float]] = ()
    criterion: object = None  # by which it was selected: a description, or an option that prints as one
    is_binned: bool = False  # grids may be approximated

    @property
    def is_fixed(self) -> bool:
        """Whether the window counts no neighbours."""
        return not self.options.neighbors

    def get_smoother(self, leave_out: int | None = None) -> MaybeDelayed[Smoother]:
        options = self.options if leave_out is None else self.options._replace(leave_out=leave_out)
        return call_or_delay(_replace_metric, options, self.metric)

    def compute_lengths(self, observations: Observations, name: str) -> LabelledLengths:
        """The radius along each predictor or, without one, the lengths that count as equally far."""
        lengths = get_metric_lengths(compute_together(self.metric)[0]) * (self.options.radius or 1.0)
        return build_labelled_lengths(lengths, observations.space, observations.unit, name)

    def label_scores(self, observations: Observations) -> xr.DataArray | None:
        """The criterion at the candidates that have the selected scales: neighbour counts, then radii."""
        if not self.candidate_scores:
            return None
        (metric,) = compute_together(self.metric)
        scores_by_size = {
            (smoother.radius > 0, smoother.radius * get_metric_lengths(metric)[0] or smoother.neighbors): score
            for smoother, score in self.candidate_scores
            if np.array_equal(smoother.metric.scale, metric.scale)
        }
        is_radius, sizes = np.array(sorted(scores_by_size)).T
        radii = xr.Variable("candidate", np.where(is_radius, sizes, np.nan))
        coords = {
            "neighbors": xr.Variable("candidate", np.where(is_radius, np.nan, sizes)),
            "bandwidth": build_length_variable(radii, observations.space.axes[0], observations.unit),
        }
        scores = xr.Variable("candidate", [scores_by_size[key] for key in sorted(scores_by_size)])
        is_absolute = bool(self.options.robust) and self.criterion != "dependence"
        return build_data_array(
            summary.label_scores(scores, observations.unit, is_absolute), xr.Coordinates(coords), "score"
        )

    def get_repr_fields(self, observations: Observations) -> dict[str, str]:
        options = self.options
        name, order, is_product = options.kernel
        size = f"{options.neighbors} neighbors"
        if options.radius:
            size = f"bandwidth {summary.format_lengths(self.compute_lengths(observations, 'bandwidth'))}"
            size += f", wider where that holds fewer than {options.neighbors}" * (options.neighbors > 1)
        elif self.candidate_scores and isinstance(scales := self.compute_lengths(observations, "scale"), dict):
            size += f", with scales {summary.format_lengths(scales)}"
        kernel = f"{name}{' product' * is_product} kernel" + f" of order {order}" * (order > 2)
        return {
            "model": f"local {_DEGREE_NAMES[options.degree]}, {kernel}",
            "robust": str(options.robust or ""),
            "window": size,
            "chosen by": str(self.criterion or ""),
        }
