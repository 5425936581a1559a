import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist

from xned.engine.local.fitting import compute_bandwidths
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric, compute_unit_vectors
from xned.engine.search.index import build_index, index_sites
from xned.engine.search.neighbors import LEAVE_FOLD_OUT, LEAVE_SITE_OUT
from xned.engine.search.ordering import search_sorted
from xned.engine.search.pairs import COUNT, Lags, build_unmerged_index, sum_pairs_by_lag
from xned.engine.table import Table
from xned.errors import InputError

PLANE = Metric(np.ones(2), False)


def make_points(name, count, rng):
    points = rng.random((count, 2))
    if name == "clusters":
        points = points[rng.integers(6, size=count)] + rng.normal(size=(count, 2)) * 10.0 ** rng.integers(
            -9, -1, (count, 1)
        )
    elif name == "tracks":
        points[:, 1] = np.round(points[:, 1] * 4) / 4
    elif name == "duplicates":
        points = points[rng.integers(25, size=count)]
    elif name == "lattice":
        points = np.round(points * 30)
    elif name == "outlier":
        points[0] = 1e12
    return points


def make_table(points, values=None, folds=None):
    return Table(
        tuple(column[None, None] for column in points.T),
        values=() if values is None else (values[:, None],),
        folds=() if folds is None else (folds[None, None].astype(float),),
    )


@pytest.mark.parametrize("name", ["uniform", "clusters", "tracks", "duplicates", "lattice", "outlier"])
@pytest.mark.parametrize("k", [1, 7, 150, 2500])
def test_kth_distance_in_slices_of_any_density(name, k):
    rng = np.random.default_rng(k)
    points = make_points(name, 3000, rng)
    targets = np.r_[points[:100], rng.normal(0.5, 1, (101, 2))]
    present = rng.random((6, 3000)) < np.array([1, 0.9, 0.01, 0, 0.5, 1])[:, None]
    index = build_index(make_table(points, np.where(present, 1.0, np.nan)), PLANE)
    actual = compute_bandwidths(index, make_table(targets), Smoother(PLANE, neighbors=k))[0, :, 0]
    for valid, distances in zip(present, actual, strict=True):
        expected = cKDTree(points[valid]).query(targets, [min(k, valid.sum())])[0][:, 0] if valid.any() else np.nan
        np.testing.assert_allclose(distances, expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["uniform", "clusters", "tracks", "lattice", "outlier"])
@pytest.mark.parametrize("k", [1000, 2999, 3000, 5000])
@pytest.mark.parametrize("axes", [1, 2])
def test_kth_distance_for_large_k(name, k, axes):
    rng = np.random.default_rng(k)
    points, metric = make_points(name, 3000, rng)[:, :axes], Metric(np.ones(axes), False)
    targets = np.r_[points, rng.normal(0.5, 1, (101, axes))]
    actual = compute_bandwidths(
        index_sites(make_table(points), metric), make_table(targets), Smoother(metric, neighbors=k)
    )
    np.testing.assert_allclose(actual.ravel(), cKDTree(points).query(targets, [min(k, 3000)])[0][:, 0], rtol=1e-12)


@pytest.mark.parametrize("name", ["uniform", "duplicates"])
@pytest.mark.parametrize("leave_out", [LEAVE_SITE_OUT, LEAVE_FOLD_OUT])
def test_kth_distance_excludes_site_or_fold(name, leave_out):
    points = make_points(name, 900, np.random.default_rng(0))
    folds = (points[:, 0] * 3).astype(int)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    distances[distances == 0 if leave_out == LEAVE_SITE_OUT else folds[:, None] == folds] = np.inf
    index = build_index(make_table(points, np.ones((1, 900)), folds), PLANE)
    actual = compute_bandwidths(
        index, make_table(points, folds=folds), Smoother(PLANE, neighbors=40, leave_out=leave_out)
    )
    np.testing.assert_allclose(actual.ravel(), np.sort(distances)[:, 39], rtol=1e-12)


def test_morton_code_collisions_get_tight_boxes():
    points = make_points("outlier", 20_000, np.random.default_rng(0))
    tree = build_index(make_table(points, np.ones((1, 20_000))), PLANE).tree
    assert np.median(np.ptp(tree.boxes, axis=2)) < 0.1


@pytest.mark.parametrize("right", [False, True])
def test_seek_matches_searchsorted(right):
    rng = np.random.default_rng(0)
    for size in 0, 1, 500:
        ascending, keys = np.sort(rng.integers(99, size=size)) * 1.0, rng.integers(-3, 103, (2, 400)) * 1.0
        keys[1].sort()
        np.testing.assert_array_equal(
            search_sorted(ascending, keys, right), ascending.searchsorted(keys, "right" if right else "left")
        )


@pytest.mark.parametrize("coordinate", [np.inf, -1e308, 1e200])
def test_overflowing_coordinate_is_rejected(coordinate):
    points = make_points("uniform", 500, np.random.default_rng(0))
    points[7, 0] = coordinate
    with pytest.raises(InputError, match="overflow"):
        build_index(make_table(points, np.ones((1, 500))), PLANE)


def test_search_handles_coordinates_of_every_magnitude():
    points = 10.0 ** np.random.default_rng(0).uniform(-140, 140, (3000, 2))
    distances = compute_bandwidths(
        index_sites(make_table(points), PLANE), make_table(points), Smoother(PLANE, neighbors=5)
    )
    np.testing.assert_allclose(distances.ravel(), cKDTree(points).query(points, [5])[0][:, 0], rtol=1e-12)


def test_unit_vectors_are_bounded_or_missing():
    angles = 10.0 ** np.arange(0, 300, 0.37)
    for lon, lat in (angles, 10.0), (10.0, angles):
        assert np.nanmax(np.abs(compute_unit_vectors(lon, lat))) <= 1 + 1e-9


@pytest.mark.parametrize("bin_count", [10, 500])
def test_listed_bins_match_histogram(bin_count):
    points = make_points("uniform", 300, np.random.default_rng(0))
    edges = np.geomspace(0.01, 0.8, bin_count + 1)
    sums = sum_pairs_by_lag(
        build_unmerged_index(make_table(points, np.ones((1, 300))), PLANE), None, PLANE, Lags(edges)
    )
    np.testing.assert_array_equal(sums[0, 0, :, COUNT], np.histogram(pdist(points), edges)[0])
