"""`SparseFit`: the members that only a sparse regression has."""

import functools
from collections.abc import Sequence

import numpy as np
import xarray as xr

from xned.fits import plots
from xned.fits.fit import Fit
from xned.labelled.aliases import Axes, TargetsLike
from xned.labelled.plotting import draw_panels, format_array_label
from xned.labelled.results import attach_unit
from xned.labelled.settings import with_default_settings_in_members
from xned.labelled.units import Unit, compute_magnitudes
from xned.sparse.estimator import SparseEstimator


@with_default_settings_in_members
class SparseFit(Fit):
    """A `Fit` in a few indices, each a weighted sum of the selected variables.

    Its targets are new predictors: a DataArray that has the selected variables along the same dimensions. Targets
    may also be given as values of the indices themselves, as in ``predict(index_1=[-1, 0, 1])``. Bandwidths and
    distances are in standard deviations of the indices. Its `bernstein` is never `guaranteed`, since the indices
    were chosen from the values.

    Its `gradient` has ``d_<label>`` for each selected variable, and ``d_index_1`` and so on for the indices. Its
    `validate` chooses the variables, the directions and the window anew for each fold. The default folds are those
    that the fit was chosen by: its `select`, blocks of consecutive rows, or single observations. More than ten are
    merged into ten groups.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> x = xr.DataArray(np.random.default_rng(0).normal(size=(100, 20)), dims=("sample", "gene"))
    >>> fit = (3 * x.isel(gene=7)).ned.regress_sparse(x, "gene")
    >>> fit.gradient(x[:2]).d_7.values.round(6), bool(fit.validate().rmse < 1e-6)
    (array([3., 3.]), True)
    """

    _estimator: SparseEstimator

    @property
    def dimension(self) -> int:
        """The number of directions. It is zero if nothing predicts better than the mean."""
        return len(self._estimator.projection.weights)

    @property
    def selected(self) -> xr.DataArray:
        """The labels of the selected variables. If `along` is several dimensions, each is a coordinate."""
        return self._estimator.problem.predictors.label_selected(self._estimator.projection.variables)

    @property
    def selection_frequency(self) -> xr.DataArray:
        """For each variable, the fraction of ten searches that select it, each on three quarters of the observations.

        A search holds at most 2000 observations. The searches run on first use, and also serve `interval`.
        """
        projections = [estimator.projection for estimator in self._estimator.resampled_estimators]
        return self._estimator.problem.predictors.build_selection_frequency(projections)

    @property
    def directions(self) -> xr.DataArray:
        """Each variable's weight in each index, in the variable's own scale: zero unless it is selected.

        The indices are uncorrelated and have unit variance. The response varies fastest along the first.
        """
        return self._estimator.problem.predictors.build_directions(self._estimator.projection)

    def indices(self, predictors: xr.DataArray | None = None) -> xr.DataArray:
        """The predictors, less their means in the sample, projected on the directions.

        Parameters
        ----------
        predictors : DataArray, optional
            By default, those of the observations.

        Returns
        -------
        DataArray

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> x = xr.DataArray(np.random.default_rng(0).normal(size=(100, 20)), dims=("sample", "gene"))
        >>> (x.isel(gene=7) ** 2).ned.regress_sparse(x, "gene").indices().shape
        (1, 100)
        """
        problem_predictors, targets = self._estimator.problem.predictors, self._estimator.read_targets(predictors, {})
        stacked = xr.Variable.concat(targets.table.coordinates, problem_predictors.direction_dim)[: self.dimension]
        like = self._observations.data if predictors is None else predictors
        return problem_predictors.label_directions(attach_unit(stacked, Unit(), "index"), like, "indices")

    def plot(
        self,
        targets: TargetsLike | None = None,
        /,
        *,
        ax: Axes | Sequence[Axes] | None = None,
        confidence: float = 0.95,
        **slices: int,
    ) -> Axes | np.ndarray:
        """Draw the response against the indices.

        One index gives the panels of `Fit.plot`, starting with the curve and its band. Several give a panel each,
        with the observations and the estimates at them.

        Parameters
        ----------
        targets : mapping, optional
            Values of one or two indices, on which `Fit.plot` then draws a curve or maps.
        ax, confidence
            See `Fit.plot`.

        Returns
        -------
        Axes, or an array of them

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> x = xr.DataArray(np.random.default_rng(0).normal(size=(100, 20)), dims=("sample", "gene"))
        >>> [ax.get_xlabel() for ax in (x[:, 7] * x[:, 9]).ned.regress_sparse(x, "gene").plot()]
        ['index_1', 'index_2']
        """
        data, indices = self._observations.data, self.indices().values
        if targets is None and self.dimension == 1:
            targets = {"index_1": np.linspace(np.nanmin(indices), np.nanmax(indices), plots.GRID_SIZES[1])}
        if targets is not None or slices:
            return super().plot(targets, ax=ax, confidence=confidence, **slices)
        along = dict(zip(self._observations.space.names, indices, strict=False))
        along = along or {"observation (nothing was selected)": np.arange(data.size)}
        observed, estimate = compute_magnitudes(data).ravel(), compute_magnitudes(self.predict()).ravel()

        def draw_index(name: str, panel: Axes) -> None:
            panel.plot(along[name].ravel(), observed, ".", color="0.65", markersize=3, label="observations")
            panel.plot(along[name].ravel(), estimate, ".", markersize=3, label="estimate")
            panel.set(xlabel=name, ylabel=format_array_label(data))
            panel.legend(frameon=False)

        return draw_panels(ax, [functools.partial(draw_index, name) for name in along])
