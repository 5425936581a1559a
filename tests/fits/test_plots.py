"""The orientation, aspect and colours of `Fit.plot`."""

import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import make_scattered_field

plt = pytest.importorskip("matplotlib.pyplot")
MODEL = {"dependence": "independent"}


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    plt.close(figure)


@pytest.mark.parametrize(
    ("name", "attrs", "is_inverted"),
    [("depth", {}, True), ("PRES", {}, True), ("z", {"positive": "down"}, True), ("height", {}, False)],
)
def test_profile_is_drawn_along_the_vertical(ax, name, attrs, is_inverted):
    levels = np.linspace(0, 500, 60)
    profile = xr.DataArray(20 - levels / 50 + np.sin(levels), {name: (name, levels, attrs)}, name="temperature")
    xned.regress(profile, name, bandwidth=100, **MODEL).plot(ax=ax)
    assert (ax.get_ylabel(), ax.get_xlabel(), ax.yaxis_inverted()) == (name, "temperature", is_inverted)


def test_section_has_depth_downwards(ax):
    section = make_scattered_field().rename(y="depth")
    section.ned.regress(["depth", "x"], bandwidth=0.3, **MODEL).plot(ax=ax)
    assert (ax.get_ylabel(), ax.yaxis_inverted(), ax.get_aspect()) == ("depth", True, "auto")


def test_map_has_true_aspect_and_centered_colors(ax):
    make_scattered_field().ned.regress(["lon", "lat"], neighbors=40, **MODEL).plot(ax=ax)
    low, high = ax.collections[0].get_clim()
    assert ax.get_aspect() == pytest.approx(1 / np.cos(np.radians(56)), rel=0.02) and low == -high


def test_positive_map_has_sequential_colors(ax):
    (make_scattered_field() + 5).ned.regress(["x", "y"], neighbors=40, **MODEL).plot(ax=ax)
    assert ax.get_aspect() == 1 and ax.collections[0].get_cmap().name == "viridis"
