"""Subsamples do not depend on the row order, the chunks, the units or the longitude convention."""

import numpy as np
import pytest
import xarray as xr

from tests.samples import assert_same, make_scattered_field
from xned.chunked import gather, subsample
from xned.chunked.blocks import Blocks
from xned.chunked.reduce import compute_together
from xned.engine.table import Table

ROW_COUNT, FRACTION = 20_000, 0.05


def make_columns(layout):
    """Longitudes, latitudes and two slices of values."""
    rng = np.random.default_rng(0)
    sites, values = rng.uniform(-80, 80, (2, ROW_COUNT)), rng.normal(size=(2, ROW_COUNT))
    if layout == "lattice":
        sites = np.reshape(np.meshgrid(np.arange(200) * 0.7 - 70, np.arange(100) * 0.3), (2, -1))
    elif layout in ("stations", "copies"):
        sites = sites[:, np.arange(ROW_COUNT) % 20]
    if layout == "copies":
        values = 1.0 * (values > 0)
    return np.concatenate([sites, values])


def make_blocks(columns, sphere=False, chunks=None):
    blocks = Blocks(Table((columns[:1], columns[1:2]), values=(columns[2:],)), 1, 0, sphere)
    return blocks.rechunk_columns(chunks) if chunks else blocks


def select_rows(columns, **options):
    (table,) = compute_together(gather.gather_rows(make_blocks(columns, **options), FRACTION))
    return np.concatenate(table.columns)[:, 0]


def shuffle_rows(columns):
    return columns[:, np.random.default_rng(1).permutation(ROW_COUNT)]


@pytest.mark.parametrize("layout", ["scattered", "lattice", "stations", "copies"])
def test_subsample_is_invariant(layout):
    columns = make_columns(layout)
    expected = select_rows(columns)
    assert expected.shape[1] == pytest.approx(FRACTION * ROW_COUNT, rel=0.1)
    np.testing.assert_array_equal(select_rows(shuffle_rows(columns), chunks={0: 1, 1: 7000}), expected)
    np.testing.assert_allclose(select_rows(columns * 0.3048 + 273.15), expected * 0.3048 + 273.15)
    wrapped = np.concatenate([columns[:1] % 360, columns[1:]])
    np.testing.assert_allclose(select_rows(wrapped, sphere=True), select_rows(columns, sphere=True), atol=1e-12)


@pytest.mark.parametrize("layout", ["scattered", "lattice"])
def test_streamed_subsample_is_invariant(layout, monkeypatch):
    monkeypatch.setattr(gather, "_MAX_SORTED_ROWS", 100)
    columns = make_columns(layout)
    expected = select_rows(columns, sphere=True)
    assert expected.shape[1] == pytest.approx(FRACTION * ROW_COUNT, rel=0.1)
    columns[0] %= 360
    np.testing.assert_allclose(select_rows(shuffle_rows(columns), sphere=True, chunks={1: 7000}), expected, atol=1e-12)


@pytest.mark.parametrize("max_sorted_rows", [100, ROW_COUNT])
@pytest.mark.parametrize("layout", ["stations", "copies"])
def test_every_station_keeps_representative_rows(layout, max_sorted_rows, monkeypatch):
    monkeypatch.setattr(gather, "_MAX_SORTED_ROWS", max_sorted_rows)
    columns = make_columns(layout)
    selected = select_rows(columns)
    counts = np.unique(selected[0], return_counts=True)[1]
    assert len(counts) == 20 and 25 < counts.min() <= counts.max() < 80
    np.testing.assert_allclose(selected[2:].std(axis=1), columns[2:].std(axis=1), rtol=0.1)


@pytest.mark.parametrize("chunks", [None, {1: 7000}])
def test_row_ids_follow_their_rows(chunks):
    columns, order = make_columns("lattice"), np.random.default_rng(0).permutation(ROW_COUNT)
    expected = gather.compute_row_ids(make_blocks(columns))
    np.testing.assert_array_equal(np.sort(expected[0]), np.arange(ROW_COUNT))
    row_ids = gather.compute_row_ids(make_blocks(columns[:, order], chunks=chunks))
    np.testing.assert_array_equal(row_ids, expected[:, order])


@pytest.mark.parametrize("grouped", [False, True])
def test_window_selection_ignores_row_order(grouped, monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SUBSAMPLE_ROWS", 1000)
    data = (
        xr.concat([make_scattered_field(3000), make_scattered_field(3000, seed=1)], "cast", coords="all")
        if grouped
        else make_scattered_field(3000)
    )
    shuffled = data.isel(station=np.random.default_rng(0).permutation(3000))
    assert_same(*(one.ned.regress(["x", "y"], dim="station", select="loo").scores for one in (data, shuffled)))
