"""Detection of directional data, and conversion between angles and components."""

import numpy as np
import pint
import pytest
import xarray as xr

from xned import InputError
from xned.labelled.directions import check_not_direction, compute_tangential_stderr, read_directions, read_transform


def make_angles(values=(350, 10), name=None, **attrs):
    return xr.DataArray(np.array(values), dims="site", name=name, attrs={k: v for k, v in attrs.items() if v})


@pytest.mark.parametrize(
    ("name", "standard_name", "units", "expected"),
    [
        (None, "wind_from_direction", None, True),
        (None, "sea_surface_wave_from_direction_at_variance_spectral_density_maximum", "degree", True),
        (None, "solar_azimuth_angle", "rad", True),
        ("WindDirection", None, "degrees_true", True),
        ("wind_direction_10m", None, None, True),
        ("WDIR", None, "degT", True),
        ("heading", None, "degrees clockwise from north", True),
        ("mwd", None, "degree", True),
        ("aspect", None, None, False),
        ("directional_spread", None, "degree", False),
        ("wind_dir_std", None, "degree", False),
        (None, "wind_from_direction standard_error", "degree", False),
        ("bearing_capacity", None, None, False),
        ("flow_direction", None, "1", False),
        ("speed", "wind_from_direction", "m s-1", False),
        ("sw_dir", None, "W m-2", False),
        ("slope", None, "degree", False),
        ("nadir", None, "degree", False),
    ],
)
def test_auto_transform_detects_directions(name, standard_name, units, expected):
    data = make_angles(name=name, standard_name=standard_name, units=units)
    assert read_transform(data, "auto") == ("direction" if expected else None)
    assert read_transform(data, "auto", ("log",)) == ("direction" if expected else "auto")
    assert read_transform(data, None) is None


@pytest.mark.parametrize("convert", [lambda data: data, xr.DataArray.chunk])
@pytest.mark.parametrize(
    ("values", "units"),
    [([0, 10, 200, 359], "degree"), ([-170, -10, 0, 179], None), ([-3, 0, 3], "rad"), ([0.1, 0.9, np.nan], "turn")],
)
def test_components_round_trip_in_original_convention(values, units, convert):
    directions = read_directions(convert(make_angles(values, units=units)))
    np.testing.assert_allclose(directions.compute_angle(directions.sine, directions.cosine), values, atol=1e-9)


def test_stderr_matches_simulation():
    directions = read_directions(xr.DataArray(pint.Quantity(np.array([30.0]), "degree")))
    sine, cosine, sine_stderr, cosine_stderr = (xr.Variable((), value) for value in (0.3, 0.6, 0.01, 0.03))
    tangential_stderr = compute_tangential_stderr(sine, cosine, sine_stderr, cosine_stderr)
    samples = np.random.default_rng(0).normal([0.3, 0.6], [0.01, 0.03], (20000, 2))
    expected = np.degrees(np.arctan2(*samples.T)).std()
    assert float(directions.compute_stderr(sine, cosine, tangential_stderr)) == pytest.approx(expected, rel=0.02)


def test_invalid_input_is_rejected():
    with pytest.raises(InputError, match="transform='log'"):
        read_transform(make_angles(), "log")
    with pytest.raises(InputError, match=r"angle unit.*'m'"):
        read_directions(make_angles(units="m"))
    with pytest.raises(InputError, match="radians or degrees"):
        read_directions(make_angles([0.1, 6.2]))


def test_documented_opt_out_passes_check():
    data = make_angles(name="heading", standard_name="wind_to_direction", units="degree")
    with pytest.raises(InputError, match=r"moran does not support.*rename\('angle'\).drop_attrs\(deep=False\)"):
        check_not_direction(data, "moran")
    check_not_direction(data.rename("angle").drop_attrs(deep=False), "moran")
