"""Lazy results share dask keys exactly when their inputs are equal."""

import dask
import numpy as np
import pytest
import xarray as xr

import xned

ROW_COUNT = 1200  # numpy abbreviates the text of an array with more than 1000 values
ON = ["x", "y"]


def make_inputs(changed=None):
    """New arrays on each call. The input named by `changed` differs in one value, in the middle of an array."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.random(ROW_COUNT) for name in ("data", "x", "y", "weight", "target")}
    arrays["curves"] = rng.random((ROW_COUNT, 6))
    if changed in arrays:
        arrays[changed].flat[arrays[changed].size // 2] += 1e-3
    coords = {name: ("row", arrays[name]) for name in ("x", "y", "weight")}
    return {
        "data": xr.DataArray(arrays["data"], coords, "row"),
        "curves": xr.DataArray(arrays["curves"], {"level": np.arange(6.0)}, ("row", "level")),
        "target": arrays["target"],
        "option": int(changed == "option"),
        "sill": 1.0 + (changed == "model"),
    }


def make_model(sill, **_):
    return xned.Dependence("exponential", sill=sill, range=0.1, nugget=0.1)


def make_assumptions(sill, **_):
    return xned.NED.finite_range(0.01, std=sill, bound=10)


def make_targets(target, **_):
    return xr.Dataset(coords={"x": ("point", target), "y": ("point", np.linspace(0, 1, ROW_COUNT))})


def make_target_curves(target, **_):
    return xr.DataArray(np.outer(target, np.ones(6)), {"level": np.arange(6.0)}, ("point", "level"))


def fit_regression(data, option, robust=None, **inputs):
    options = {"robust": robust} if robust else {"dependence": make_model(**inputs)}
    return data.ned.regress(ON, neighbors=20 + option, weights="weight", **options)


def fit_kriging(data, option, **inputs):
    return data.ned.krige(ON, neighbors=8 + option, dependence=make_model(**inputs))


def fit_curves(data, curves, option, **_):
    return data.drop_vars(list(data.coords)).ned.regress_curves(
        curves, "level", metric=xned.L2(), local="constant", neighbors=20 + option
    )


FIT_METHODS = {
    "predict": (lambda fit, inputs, **options: fit.predict(make_targets(**inputs), **options), ["target"]),
    "grid": (lambda fit, _, **options: fit.grid(shape=5, **options), []),
    "gradient": (lambda fit, inputs, **options: fit.gradient(make_targets(**inputs), **options), ["target"]),
    "interval": (lambda fit, inputs, **options: fit.interval(make_targets(**inputs), **options), ["target", "model"]),
    "bernstein": (
        lambda fit, inputs, **options: fit.bernstein(make_targets(**inputs), make_assumptions(**inputs), **options),
        ["target", "model"],
    ),
    "residuals": (lambda fit, _: fit.residuals, []),
    "validate": (lambda fit, _: fit.validate(xned.Folds(block=0.3)), []),
}


def make_fit_case(fit_function, method, fit_inputs, **options):
    call, method_inputs = FIT_METHODS[method]
    return lambda inputs: call(fit_function(**inputs), inputs, **options), ["x", "option", *fit_inputs, *method_inputs]


# Each call, with the inputs besides the data that its result depends on. "in memory" cases are not chunked.
CASES = {
    **{f"regress {method}": make_fit_case(fit_regression, method, ["weight"]) for method in FIT_METHODS},
    **{
        f"krige {method}": make_fit_case(fit_kriging, method, ["model"])
        for method in ("predict", "grid", "interval", "residuals", "validate")
    },
    **{
        f"regress {method} in memory": make_fit_case(fit_regression, method, ["weight"], chunks=400)
        for method in ("predict", "grid", "gradient", "interval", "bernstein")
    },
    "krige predict in memory": make_fit_case(fit_kriging, "predict", ["model"], chunks=400),
    "robust predict": make_fit_case(lambda **inputs: fit_regression(robust="huber", **inputs), "predict", ["weight"]),
    "curves predict": (
        lambda inputs: fit_curves(**inputs).predict(make_target_curves(**inputs)),
        ["curves", "target", "option"],
    ),
    "curves predict in memory": (
        lambda inputs: fit_curves(**inputs).predict(make_target_curves(**inputs), chunks=400),
        ["curves", "target", "option"],
    ),
    "curves residuals": (lambda inputs: fit_curves(**inputs).residuals, ["curves", "option"]),
    "variogram": (lambda inputs: inputs["data"].ned.variogram(ON, cutoff=0.2 + inputs["option"]), ["x", "option"]),
    "mean": (
        lambda inputs: inputs["data"].ned.mean(ON, weights="weight", confidence=0.9 + inputs["option"] / 20),
        ["x", "weight", "option"],
    ),
    "moran": (lambda inputs: inputs["data"].ned.moran(ON, seed=inputs["option"]), ["x", "option"]),
    "memory": (lambda inputs: inputs["data"].ned.memory("row", frequencies=20 + inputs["option"]), ["option"]),
    "geometry": (lambda inputs: inputs["data"].ned.geometry(ON), ["x"]),
    "bernstein": (
        lambda inputs: inputs["data"].ned.bernstein(ON, make_assumptions(**inputs), weights="weight"),
        ["x", "weight", "model"],
    ),
}


def is_lazy(variable):
    return dask.is_dask_collection(variable.data)


def get_keys(case, changed=None):
    """The output keys of each lazy variable of the result."""
    inputs = make_inputs(changed)
    if not case.endswith("in memory"):
        inputs["data"] = inputs["data"].chunk(400)
    result = CASES[case][0](inputs)
    variables = result.data_vars if isinstance(result, xr.Dataset) else {"result": result}
    return {name: set(dask.core.flatten(v.data.__dask_keys__())) for name, v in variables.items() if is_lazy(v)}


@pytest.mark.filterwarnings("ignore::xned.XnedWarning")
@pytest.mark.parametrize("case", CASES)
def test_keys_are_equal_only_for_equal_inputs(case):
    keys = get_keys(case)
    assert keys and keys == get_keys(case)
    for changed in ["data", *CASES[case][1]]:
        other_keys = get_keys(case, changed)
        # A variable of a Dataset that does not depend on the changed input may keep its keys.
        assert any(keys[name].isdisjoint(other_keys[name]) for name in keys), changed


@pytest.mark.parametrize("chunked", [True, False])
def test_variables_of_a_dataset_are_fitted_separately(chunked):
    x = np.random.default_rng(0).random(2000)
    data = xr.Dataset({"u": ("row", np.ones(2000)), "v": ("row", np.full(2000, 50.0))}, {"x": ("row", x)})
    data, options = (data.chunk(500), {}) if chunked else (data, {"chunks": 1})
    result = data.map(lambda variable: variable.ned.regress("x", neighbors=20).predict(x=[0.3, 0.6], **options))
    np.testing.assert_allclose(result.compute().to_dataarray(), [[1, 1], [50, 50]])
    np.testing.assert_allclose(result.v - result.u, 49)
