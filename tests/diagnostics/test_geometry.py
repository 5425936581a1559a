import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.diagnostics.fields import (
    LONLAT,
    XY,
    assign_lon_lat,
    compute_distance_matrix,
    make_site_array,
    simulate_site_field,
)
from tests.shared_data import load_shared_dataset
from xned.diagnostics.sites import compute_site_geometry


def make_sites(x, y):
    return make_site_array(np.c_[x, y], np.ones(len(x)))


@pytest.mark.parametrize("on", [XY, LONLAT, ["x"]])
def test_spacing_agrees_with_all_pairs(on):
    data = assign_lon_lat(simulate_site_field(runs=1)[0])
    nearest, actual = np.sort(compute_distance_matrix(data, on))[:, 1], data.ned.geometry(on)
    assert_allclose([actual.min_distance, actual.max_nearest_distance], [nearest.min(), nearest.max()], rtol=1e-9)
    assert actual.effective_dimension == len(on) and actual.width.isnull()


@pytest.mark.parametrize("count", [1, 3, 5])
@pytest.mark.parametrize("size", [200, 3000])
def test_each_flight_line_is_one_strip(count, size):
    rng = np.random.default_rng(0)
    line, along = rng.integers(count, size=size), 100 * rng.random(size)
    across = 20 * line + 2 * rng.random(size)
    actual = make_sites(0.8 * along - 0.6 * across, 0.6 * along + 0.8 * across).ned.geometry(XY)
    assert actual.effective_dimension == 1 and 1.8 < actual.width < 3
    assert len(set(zip(line, actual.strip.values, strict=True))) == len(set(actual.strip.values)) == count


def test_river_has_lower_dimension_than_filled_regions():
    rng = np.random.default_rng(0)
    x, cloud = 100 * rng.random(1000), rng.normal(size=(2, 1000))
    assert make_sites(x, 25 * np.sin(x / 16) + rng.random(1000)).ned.geometry(XY).effective_dimension == 1
    assert make_sites(*cloud).ned.geometry(XY).effective_dimension == 2
    assert make_sites(*rng.random((2, 14))).ned.geometry(XY).effective_dimension == 2


def test_dense_survey_has_higher_dimension_than_its_lines():
    survey = load_shared_dataset("rio_magnetic.csv").set_coords([*LONLAT, "line"]).anomaly
    sparse_survey = survey[np.isin(survey.line, np.unique(survey.line)[10:100:25])]
    assert [int(data.ned.geometry(LONLAT).effective_dimension) for data in (sparse_survey, survey)] == [1, 2]


def test_thin_slab_has_dimension_two():
    _, strips = compute_site_geometry(np.random.default_rng(0).random((3, 500)) * [[100], [3], [80]])
    assert strips.dimension == 2
    assert_allclose(strips.width, 3, rtol=0.1)


def test_strip_labels_align_with_rows_under_gaps_and_chunks():
    data = make_sites(np.tile(np.arange(40), 2), np.repeat([0, 30], 40))
    data[3] = np.nan
    strip = data.chunk(site=25).ned.geometry(XY).strip.values
    assert_array_equal(strip, np.r_[[strip[0]] * 3, -1, [strip[0]] * 36, [1 - strip[0]] * 40])


def test_repeated_sites_have_zero_distance():
    assert make_sites([0, 0, 1], [0, 0, 1]).ned.geometry(XY).min_distance == 0
    assert make_sites([2, 2, 2], [1, 1, 1]).ned.geometry(XY).effective_dimension == 0
