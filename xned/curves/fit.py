"""`CurveFit`: the members that only a regression on curves has."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from xned.curves.estimator import CurveEstimator
from xned.curves.metrics import MetricLike
from xned.fits import plots
from xned.fits.fit import Fit, UnsupportedAttributeError
from xned.labelled.aliases import Axes, TargetsLike
from xned.labelled.plotting import draw_panels
from xned.labelled.results import build_data_array, build_dataset
from xned.labelled.settings import with_default_settings_in_members
from xned.regression.robust import label_robustness


@with_default_settings_in_members
class CurveFit(Fit):
    """A `Fit` whose targets are curves.

    They are a DataArray with the training curves' level dimension, on any grid. If their argument is not one of
    its coordinates, give it as a keyword, or give a Dataset that holds both. `max_distance` is in the metric. It has
    no `grid`, `gradient` or `scales`. In its `scores`, those of other metrics than the chosen one rest on fewer curves.
    """

    _estimator: CurveEstimator

    @property
    def metric(self) -> MetricLike:
        """The semi-metric, as given or chosen."""
        return self._estimator.choice.metric

    @property
    def local(self) -> str:
        """The local model: "constant", "distance" or "scores"."""
        return self._estimator.choice.smoother.local

    @property
    def components(self) -> int | None:
        """The number of scores that the fit is linear in, if it is."""
        return self._estimator.choice.smoother.components or None

    @property
    def robustness(self) -> xr.DataArray:
        """The weight that each observation keeps in a robust fit at its own curve, from 1 down to 0."""
        if not self._estimator.choice.smoother.robust:
            raise UnsupportedAttributeError("Only a robust fit has robustness. Fit again with robust='huber'.")
        return label_robustness(self._estimator, self._observations)

    def distances(self, targets: TargetsLike | None = None, /, **indexers: object) -> xr.DataArray:
        """From each target to the nearest training curve with a response: large where the fit extrapolates."""
        estimator = self._estimator
        points = estimator.read_targets(targets, indexers)
        distances = estimator.compute_nearest_distances(points, None)
        variable = self._label_variable(distances, points, estimator.distance_unit, long_name="distance")
        return build_data_array(variable, points.coords, "distance")

    def asymptotics(self, targets: TargetsLike | None = None, /, **indexers: object) -> xr.Dataset:
        """Plug-in values of the leading terms, for a plain fit with ``local="constant"`` or ``"distance"``.

        They rest on a derivative estimated from noisy data, so use `interval` for inference.

        Returns
        -------
        Dataset
            `bias`, `variance`, the `optimal_bandwidth` that balances them, and the local `exponent` and
            `probability` of the window.

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> curves = xr.DataArray(np.random.default_rng(0).normal(size=(200, 2)), dims=("case", "t"))
        >>> fit = curves.sum("t").ned.regress_curves(curves, "t", metric=xned.L2(), local="distance", neighbors=40)
        >>> float(fit.asymptotics(curves[0]).probability)
        0.2
        """
        points = self._estimator.read_targets(targets, indexers)
        terms = self._estimator.compute_asymptotics(points)
        variables = {name: self._label_variable(numbers, points, unit) for name, (numbers, unit) in terms.items()}
        return build_dataset(variables, points.coords)

    def plot(self, *, ax: Axes | Sequence[Axes] | None = None, **slices: int) -> Axes | np.ndarray:  # type: ignore[override]
        """Draw the curves coloured by one slice's response, that against its held-out prediction, and the choice.

        `ax` and `slices` are as for `Fit.plot`.
        """
        return draw_panels(ax, self._estimator.build_panels(plots.read_slice_indices(self._observations, slices)))
