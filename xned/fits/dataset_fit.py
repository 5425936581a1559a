"""Public calls on a Dataset: one call for each variable, and one Dataset of their results."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import xarray as xr

from xned.errors import InputError
from xned.fits.fit import Fit
from xned.fits.folds import Folds
from xned.fits.masking import GRID_ATTRS
from xned.fits.selection import read_selection
from xned.fits.stacking import StackedFit, build_stacked_fits
from xned.labelled.areas import attach_cell_areas
from xned.labelled.cell_bounds import compute_bounded_areas
from xned.labelled.dataset_results import merge_results
from xned.labelled.dataset_variables import DatasetCall, is_all_missing, select_variable_arguments, split_dataset
from xned.labelled.groups import map_arrays
from xned.labelled.reprs import TableReprMixin
from xned.labelled.settings import with_default_settings

_FIT_FUNCTIONS = ("regress", "krige", "regress_curves", "regress_sparse")
_SHARED_METHODS = ("predict", "grid")  # the others depend on each variable's own model of its errors


@contextlib.contextmanager
def _name_variable_in_errors(name: Hashable) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if repr(name) not in str(error):
            error.args = (f"{name!r}: {error}",)
        raise


def _combine_results(results: dict[Hashable, Any], others: xr.Dataset) -> Any:
    """Return one Dataset if all results are labelled arrays, and otherwise the dictionary."""
    are_labelled = all(isinstance(result, xr.DataArray | xr.Dataset) for result in results.values())
    return merge_results(results, others) if are_labelled else results


def _call_for_each(names: Iterable[Hashable], function: Callable[[Hashable], Any], call: DatasetCall) -> dict:
    """Call `function` for each variable. One without any value is omitted if it fails, unless all do."""
    results, errors = {}, []
    for name in names:
        try:
            with _name_variable_in_errors(name):
                results[name] = function(name)
        except InputError as error:
            if not is_all_missing(call.arrays[name]):
                raise
            errors.append(error)
    if errors and not results:
        raise errors[0]
    return results


class DatasetFit(TableReprMixin, Mapping[Hashable, Fit]):
    """The fits of a Dataset's variables: ``fits["tmax"]`` is a `Fit`.

    It has every member of `Fit`. Labelled results are merged into one Dataset, with variables such as ``tmax``,
    ``tmax_stderr`` and ``tmax_lower``. Other results are dictionaries by variable.

    Examples
    --------
    >>> import xarray as xr, xned
    >>> ds = xr.Dataset({"u": ("x", [0.0, 1, 2]), "v": ("x", [0.0, 2, 4])}, {"x": [0, 1, 2]})
    >>> ds.ned.regress("x", bandwidth=2).predict(x=[0.5]).v.values.round(6)
    array([1.])
    """

    def __init__(
        self,
        fits: dict[Hashable, Fit | Callable[[], Fit]],  # a function builds the fit on first use
        stacked_fits: list[StackedFit],
        call: DatasetCall,
        dataset: xr.Dataset,
    ) -> None:
        self._fits, self._stacked_fits, self._call, self._dataset = fits, stacked_fits, call, dataset

    def __getitem__(self, name: Hashable) -> Fit:
        if not isinstance(fit := self._fits[name], Fit):
            fit = self._fits[name] = fit()
        return fit

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *dir(self._get_any_fit())}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = (
            getattr(self._get_any_fit(), name) if name in _SHARED_METHODS else getattr(self[next(iter(self))], name)
        )
        if not inspect.isroutine(member):
            values = {key: getattr(fit, name) for key, fit in self.items()}
            is_per_observation = name in ("residuals", "robustness")
            return _combine_results(values, self._call.others) if is_per_observation else values
        return functools.wraps(member)(with_default_settings(functools.partial(self._call_method, name)))

    def sel(self, indexers: Mapping[Any, object] | None = None, /, **keywords: Any) -> DatasetFit:
        """The fits of the slices with these labels. See `Fit.sel`."""
        options = {key: keywords.pop(key) for key in ("method", "tolerance") if key in keywords}
        return self._select({**(indexers or {}), **keywords}, by_label=True, **options)

    def isel(self, indexers: Mapping[Any, object] | None = None, /, **keywords: Any) -> DatasetFit:
        """The fits of the slices at these indices. See `Fit.isel`."""
        return self._select({**(indexers or {}), **keywords}, by_label=False)

    def _select(self, indexers: Mapping[Any, object], *, by_label: bool, **options: Any) -> DatasetFit:
        widest = max(self.values(), key=lambda fit: len(fit._observations.batch_dims))
        selection = read_selection(widest._observations, indexers, by_label=by_label, **options)

        def select_slices(fit: Fit) -> Fit:
            return fit.isel({dim: i for dim, i in selection.items() if dim in fit._observations.batch_dims})

        selected = copy.copy(self)
        selected._fits = {name: select_slices(fit) for name, fit in self.items()}
        selected._stacked_fits = [copy.replace(stack, fit=select_slices(stack.fit)) for stack in self._stacked_fits]
        selected._call = self._call._replace(others=self._call.others.isel(selection, missing_dims="ignore"))
        return selected

    def _get_any_fit(self) -> Fit:
        return self._stacked_fits[0].fit if self._stacked_fits else self[next(iter(self))]

    def _get_repr_fields(self) -> dict[str, str]:
        """The fields that all fits share, and then those that differ, by variable."""
        fields = {name: fit._get_repr_fields() for name, fit in self.items()}
        keys = dict.fromkeys(key for fit_fields in fields.values() for key in fit_fields)
        merged = {}
        for key in keys:
            texts = {name: fit_fields.get(key, "") for name, fit_fields in fields.items()}
            if key == "data" or len(set(texts.values())) == 1:
                merged[key] = ", ".join(dict.fromkeys(texts.values()))
            else:
                merged |= {f"{key} of {name}": text for name, text in texts.items()}
        return merged

    def _resolve_folds(self, value: object) -> object:
        """Let folds name a data variable."""
        if isinstance(value, Folds) and isinstance(value.by, str) and value.by in self._dataset.data_vars:
            return copy.replace(value, by=self._dataset[value.by])
        return value

    def _compute_results(self, method: str, arguments: list[object], options: dict[str, object]) -> dict[Hashable, Any]:
        grids = arguments[0].values() if arguments and isinstance(arguments[0], xr.Dataset) else ()
        has_own_masks = any(GRID_ATTRS.keys() <= grid.attrs.keys() for grid in grids)
        results: dict[Hashable, Any] = {}
        for stack in self._stacked_fits if method in _SHARED_METHODS and not has_own_masks else ():
            results |= stack.split_estimate(getattr(stack.fit, method)(*arguments, **options))

        def compute_result(name: Hashable) -> object:
            return results[name] if name in results else getattr(self[name], method)(*arguments, **options)

        return _call_for_each(self, compute_result, self._call)

    def _call_method(self, method: str, /, *arguments: object, **options: object) -> Any:
        values = [self._resolve_folds(value) for value in arguments]
        options = {key: self._resolve_folds(value) for key, value in options.items()}
        results = self._compute_results(method, values, options)
        if method == "grid" and (region := self._find_common_region(list(results.values()))):
            results = self._compute_results(method, values, options | {"region": region})
        return _combine_results(results, self._call.others)

    def _find_common_region(self, grids: list[xr.DataArray]) -> dict[str, object]:
        """Return the region that covers `grids`; empty if they have the same nodes."""
        names = self._get_any_fit()._observations.space.unwrapped.names
        indexes = {name: [grid.indexes[name] for grid in grids] for name in names if name in grids[0].dims}
        if all(index.equals(first) for first, *others in indexes.values() for index in others):
            return {}
        return {name: (min(i[0] for i in axes), max(i[-1] for i in axes)) for name, axes in indexes.items()}


@with_default_settings
def call_on_dataset(function: Callable[..., Any], dataset: xr.Dataset, /, *arguments: object, **options: object) -> Any:
    """Call a public function on each variable of `dataset` that it applies to, and combine the results."""
    _, *items = inspect.signature(function).bind(dataset, *arguments, **options).arguments.items()
    parameters = inspect.signature(function).parameters
    named = {key: value for key, value in items if parameters[key].kind is not inspect.Parameter.VAR_KEYWORD}
    call = split_dataset(dataset, named | options)
    if function.__name__ in _FIT_FUNCTIONS:
        return _fit_variables(function, dataset, call)

    def compute_result(name: Hashable) -> object:
        return function(arrays[name], **select_variable_arguments(call.arguments, name))

    arrays = call.arrays
    if function.__name__ == "fill_gaps" and call.arguments.get("confidence") is None:
        return dataset.assign({name: a.variable for name, a in _call_for_each(arrays, compute_result, call).items()})
    if (
        call.arguments.get("weights") is None
        and (areas := compute_bounded_areas(dataset, call.sample_dims)) is not None
    ):
        arrays = {
            name: attach_cell_areas(array, areas) if set(areas.dims) <= set(array.dims) else array
            for name, array in arrays.items()
        }
    return _combine_results(_call_for_each(arrays, compute_result, call), call.others)


def _fit_variables(function: Callable[..., Fit], dataset: xr.Dataset, call: DatasetCall) -> DatasetFit:
    """Fit the variables. Those that share a search get their own fit on first use."""
    stacked_fits = build_stacked_fits(function, call.arrays, call.arguments)
    # A given model of the errors must suit every variable, which only that variable's own fit checks.
    can_defer = isinstance(call.arguments.get("dependence"), str | None)
    stack_by_name = {name: stack for stack in stacked_fits for name in stack.descriptions if can_defer}
    arguments = {
        key: map_arrays(value, copy.deepcopy) if stack_by_name else value for key, value in call.arguments.items()
    }

    def build_fit(name: Hashable) -> Fit | Callable[[], Fit]:
        if name in stack_by_name:
            return functools.partial(_fit_stacked_variable, function, stack_by_name[name], name, arguments)
        return function(call.arrays[name], **select_variable_arguments(arguments, name))

    return DatasetFit(_call_for_each(call.arrays, build_fit, call), stacked_fits, call, dataset)


def _fit_stacked_variable(
    function: Callable[..., Fit], stack: StackedFit, name: Hashable, arguments: Mapping[str, object]
) -> Fit:
    return function(stack.extract_variable(name), **arguments)
