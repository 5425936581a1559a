import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, signal

import xned
from tests.diagnostics.fields import insert_random_gaps, simulate_fractional_noise
from tests.shared_data import load_shared_dataset


def test_estimate_minimizes_whittle_objective():
    series = simulate_fractional_noise(0.3, 500, 1)[0]
    j = np.arange(1, 41)
    power = np.abs(np.exp(-2j * np.pi * np.outer(j, np.arange(500)) / 500) @ series.values) ** 2
    optimum = optimize.minimize_scalar(lambda d: np.log(np.mean(power * j ** (2 * d))) - 2 * d * np.log(j).mean())
    actual = series.ned.memory("time", frequencies=40)
    assert_allclose([actual.d, actual.hurst], [optimum.x, optimum.x + 0.5], atol=1e-6)


@pytest.mark.parametrize(
    ("d", "gap_fraction"), [(-0.2, 0), (0, 0), (0.2, 0), (0.4, 0), (0, 0.1), (0.2, 0.1), (0.4, 0.1)]
)
def test_recovers_fractional_noise(d, gap_fraction):
    actual = insert_random_gaps(simulate_fractional_noise(d, 2000, 100), gap_fraction).ned.memory("time")
    assert abs(actual.d.mean() - d) < 0.05
    assert 0.75 < actual.d.std() / actual.stderr.mean() < 1.25
    assert abs(actual.long_memory.mean() - (d > 0)) < 0.2


def test_an_autoregression_is_short_memory():
    noise = signal.lfilter([1], [1, -0.85], np.random.default_rng(0).normal(size=(100, 2000)))
    assert xr.DataArray(noise, dims=("run", "time")).ned.memory("time").long_memory.mean() < 0.1


def test_nile_minima_have_long_memory():
    actual = load_shared_dataset("nile_minima.csv").swap_dims(index="year").level.ned.memory("year")
    assert (round(float(actual.d), 3), actual.frequencies, actual.long_memory) == (0.409, 68, True)


def test_result_is_invariant_to_order_chunks_and_padding(scheduler):
    series = insert_random_gaps(simulate_fractional_noise(0.3, 300, 2)).assign_coords(
        time=pd.date_range("1990", periods=300, freq="MS")
    )
    series[0, :70] = np.nan
    expected = series.ned.memory("time")
    lazy = series.isel(time=np.random.default_rng(0).permutation(300)).T.chunk(time=70).ned.memory("time")
    assert scheduler.computes == 0
    xr.testing.assert_allclose(lazy.compute(), expected)
    assert_allclose((series[0].dropna("time") + 1e8).ned.memory("time").d, expected.d[0], atol=1e-6)


def test_white_noise_at_irregular_times_has_zero_d():
    rng = np.random.default_rng(0)
    series = xr.DataArray(rng.normal(size=(50, 2000)), coords={"run": range(50), "t": rng.random(2000)})
    assert abs(series.ned.memory("t").d.mean()) < 0.05


def test_degenerate_series_give_nan_or_raise():
    actual = xr.DataArray([np.full(50, 0.1), np.full(50, np.nan)], dims=("run", "time")).ned.memory("time")
    assert actual.d.isnull().all() and not actual.long_memory.any()
    with pytest.raises(xned.InputError, match="too few"):
        xr.DataArray(np.ones(5), dims="time").ned.memory("time")
