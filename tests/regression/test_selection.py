import numpy as np
import pytest

import xned
from tests import reference
from tests.samples import assert_same, make_scattered_field, make_stations
from xned.chunked import subsample
from xned.regression import selection

DATA = make_scattered_field(250)


def compute_refit_errors(data, folds, **options):
    errors = np.empty(data.size)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        errors[is_held_out] = (
            data[~is_held_out].ned.regress(["x", "y"], **options).predict(data[is_held_out]) - data[is_held_out]
        )
    return errors


@pytest.mark.parametrize("window", [{"neighbors": 25}, {"bandwidth": 0.4}])
@pytest.mark.parametrize("kind", ["site", "by", "block"])
def test_validate_equals_refitting(window, kind):
    line = np.array(list("abcdef"))[(DATA.x.values * 6).astype(int)]
    labels, folds = {
        "site": (np.arange(250), "loo"),
        "by": (line, xned.Folds(by="line")),
        "block": ((DATA.x // 0.25 * 10 + DATA.y // 0.25).values, xned.Folds(block=0.25)),
    }[kind]
    errors = compute_refit_errors(DATA, labels, **window)
    actual = DATA.assign_coords(line=("station", line)).ned.regress(["x", "y"], **window).validate(folds)
    assert_same(
        [actual.rmse, actual.mae, actual.bias], [np.sqrt(np.mean(errors**2)), abs(errors).mean(), errors.mean()]
    )


def test_leave_one_out_finds_the_best_count():
    fit = DATA.ned.regress(["x", "y"], neighbors="auto", select="loo")
    scores = [float(DATA.ned.regress(["x", "y"], neighbors=k).validate("loo").rmse) ** 2 for k in range(10, 120, 2)]
    assert fit.bandwidth is None
    assert_same(fit.scores.min(), fit.validate("loo").rmse ** 2)
    assert fit.scores.min() < 1.005 * min(scores)
    assert_same(fit.predict(), DATA.ned.regress(["x", "y"], neighbors=fit.neighbors).predict())


def test_a_chosen_radius_widens_and_a_given_one_does_not():
    chosen = DATA.ned.regress(["x", "y"], bandwidth="auto", select="loo")
    given = DATA.ned.regress(["x", "y"], bandwidth=chosen.bandwidth)
    assert chosen.neighbors is None
    assert_same(chosen.predict(x=0.5, y=0.5), given.predict(x=0.5, y=0.5))
    assert chosen.predict(x=3, y=3).notnull() and given.predict(x=3, y=3).isnull()


def test_irrelevant_predictor_gets_a_long_scale():
    data = make_scattered_field(800)
    data = data.copy(data=np.sin(20 * data.x) + np.random.default_rng(1).normal(0, 0.2, 800))
    scales = data.ned.regress(["x", "y"], select="loo").scales
    assert scales["y"] > 4 * scales["x"]


def test_duplicate_rows_double_the_neighbor_count():
    twice = DATA.isel(station=np.tile(np.arange(250), 2))
    counts = [d.ned.regress(["x", "y"], neighbors="auto", select="loo").neighbors for d in (DATA, twice)]
    assert counts[1] == pytest.approx(2 * counts[0], rel=0.25)


@pytest.mark.parametrize("select", ["loo", xned.Folds(block={"x": "100 m"})])
def test_units_and_row_order_do_not_change_the_choice(select):
    metres = DATA.assign_coords({n: ("station", 1000 * DATA[n].values, {"units": "m"}) for n in "xy"})
    mixed = (metres * 1e-7 + 3).assign_coords(y=("station", DATA.y.values, {"units": "km"}))[::-1]
    first, second = (data.ned.regress(["x", "y"], select=select).predict(metres) for data in (metres, mixed))
    assert_same(first, (second - 3) * 1e7, 1e-6)


def test_selection_on_a_subsample_is_nearly_optimal(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_ROWS", 12_000)
    monkeypatch.setattr(selection, "_INITIAL_ROW_COUNT", 3000)
    data, targets = make_scattered_field(40_000), make_scattered_field(500, seed=1)
    truth = np.sin(4 * targets.x) * np.cos(3 * targets.y)

    def compute_mse(**options):
        return float(((data.ned.regress(["x", "y"], **options).predict(targets) - truth) ** 2).mean())

    assert compute_mse(select="loo") < 1.5 * min(compute_mse(bandwidth=h) for h in np.geomspace(0.04, 0.3, 10))


def test_blocks_on_the_sphere_hold_out_their_neighbours():
    rng = np.random.default_rng(0)
    lon, lat = np.repeat(rng.uniform(0, 360, 60), 5), np.repeat(rng.uniform(-80, 80, 60), 5)
    data = make_stations(np.repeat(rng.normal(size=60), 5), lon=lon + rng.normal(0, 1e-4, 300), lat=lat)
    fit = data.ned.regress(["lon", "lat"], degree=0, neighbors=4)
    assert reference.sphere(np.c_[data.lon, data.lat][:5], [lon[0], lat[0]])[1].max() < 1
    assert fit.validate("loo").rmse < 1e-9 < 0.8 < fit.validate(xned.Folds(block="300 km")).rmse
