"""The five bounds against reference values, slow formulas, enumeration and simulation."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import cdist

from tests.bounds.fields import (
    build_case_assumptions,
    build_rook_matrix,
    compute_mean_bound,
    list_cases,
    make_site_array,
)
from tests.bounds.test_theorem import REFERENCE
from xned import NED, Algebraic, Dependence, Geometric
from xned.bounds.conversion import convert_assumptions
from xned.bounds.radii import METHODS, compute_window_radii
from xned.engine.bounds.masses import DistanceBins, compute_cube_masses, compute_masses
from xned.engine.bounds.tuning import CandidateDistances, compute_bennett_radius, compute_tuned_radii
from xned.labelled.observations import read_observations

CONFIDENCES = np.array([0.5, 0.8, 0.95, 0.99, 0.999])
SIGNS = np.array(list(itertools.product([-1.0, 1.0], repeat=10)))


def test_bennett_radius_matches_reference():
    for case in REFERENCE["bennett_radius"]:
        assert compute_bennett_radius(case["v"], case["b"], case["level"]) == pytest.approx(case["radius"], rel=1e-9)


def test_fixed_and_tuned_bounds_match_reference():
    expected, i = REFERENCE["new_bounds"], np.arange(2000)
    sites, weights = i + 0.3 * np.sin(i), (1 + 0.5 * np.cos(i / 7)) / 2000
    distances, total = np.abs(sites[:, None] - sites), weights.sum()
    variance = weights @ (0.36 * 2**-distances) @ weights
    assert (total, variance) == pytest.approx((expected["W"], expected["v_abs"]), rel=1e-9)

    def compute_radii(rho, r, side):
        rho, r = np.array(rho, float), np.array(r, float)
        masses = np.array([(distances <= one) @ weights for one in rho])
        split = (0.6 * 2**-r)[:, None], (2 ** -(rho - 2 * r))[:, None]
        blocks = np.full(len(r), side), np.ones(len(r)), np.full(len(r), expected["B5"]["cube_mass"])
        candidates = CandidateDistances(
            np.array([0, len(r)]), masses @ weights, masses.max(axis=1), *split, *blocks, rho
        )
        return compute_tuned_radii(
            candidates, np.array([variance]), np.array([total]), 0.6, 1.0, np.array([[0.05]])
        ).ravel()

    assert compute_radii([26.5], [8], 60.5)[1] == pytest.approx(expected["B5"]["radius"], rel=1e-9)
    layers = np.array(expected["B4"]["v"]), np.array(expected["B4"]["b"])
    costs = (
        np.minimum(compute_bennett_radius(*layers, 0.05), np.sqrt(layers[0] / 0.05))
        + total * np.array([2**-10.5, 2**-11.5]) / 0.05
    )
    assert costs.sum() + total * 0.6 * 2**-8 / 0.05**0.5 == pytest.approx(expected["B4"]["radius"], rel=1e-9)
    one_layer = compute_bennett_radius(layers[0][1] * 16, layers[1][1] / 2, 0.05) + total * (
        2**-12.5 / 0.05 + 0.6 * 2**-8 / 0.05**0.5
    )
    assert compute_radii([14.5, 28.5], [2, 8], 0.0)[0] == pytest.approx(
        min(one_layer, expected["B4"]["radius"]), rel=1e-9
    )

    halving = 1 / np.log(2)
    decays = {
        name: Geometric(scale, halving) for name, scale in [("decay", 0.6), ("mixing", 0.25), ("covariance", 0.36)]
    }
    actual = compute_mean_bound(sites, NED(std=0.6, bound=1, **decays), weights).candidates * total
    assert expected["B1"] <= actual.sel(candidate="B1") <= expected["B1"] * 1.02
    assert all(actual.sel(candidate=name) <= expected[name]["radius"] for name in ("B4", "B5"))


@pytest.mark.parametrize(
    ("n", "axes", "lattice"), [(200, 2, True), (2600, 1, False), (2600, 2, True), (2600, 3, False)]
)
def test_masses_are_never_below_brute_force(n, axes, lattice):
    rng = np.random.default_rng(n + axes)
    points = rng.normal(0, 1, (axes, n)) * rng.choice([1, 30], n)
    points, weights = points.round() if lattice else points, rng.normal(1, 1, n)
    bins, distances = DistanceBins(0.1000001, 12.0, 3), cdist(points.T, points.T)
    masses = compute_masses(points, weights, np.array([0, n]), np.array([distances.max()]), bins)
    min_distances = np.minimum.accumulate(masses.min_distance[0, ::-1])[::-1]
    for k in range(1, len(min_distances) - 1, 9):
        inside = distances < min_distances[k + 1] * (1 - 1e-12)
        ball, half_ball = inside @ np.abs(weights), (inside & (points[0] >= points[0, :, None])) @ np.abs(weights)
        exact = np.array([ball @ np.abs(weights), ball.max(), half_ball.max()])
        actual = np.array([masses.pairs[0, : k + 1].sum(), masses.max_ball[0, k], masses.max_half_ball[0, k]])
        assert (actual >= exact * (1 - 1e-11)).all()
        if n < 2048:
            np.testing.assert_allclose(actual, exact)
        elif min_distances[k + 1] < 12:
            assert actual[0] <= 1.3 * exact[0]


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_cube_masses_bound_brute_force(axes):
    rng, sides = np.random.default_rng(axes), np.array([0, 0.5, 1, 2, 7, 20, 500])
    points, weights = rng.normal(0, 9, (axes, 600)).round(), rng.normal(1, 1, 600)
    offsets = points[:, :, None] - np.stack([rng.choice(axis, 2000) for axis in points])[:, None]
    observed = np.array([(np.abs(weights) @ ((offsets >= 0) & (offsets <= side)).all(axis=0)).max() for side in sides])
    upper_bounds = compute_cube_masses(points, weights, sides)
    assert (upper_bounds >= observed).all()
    assert upper_bounds[-2] <= 2 * observed[-2]


def test_duplicate_sites_count_as_one_observation():
    assert float(
        compute_mean_bound(np.ones((2, 3000)), NED.finite_range(1, std=1, bound=9), confidence=0.75).radius
    ) == pytest.approx(2)


def compute_superquantiles(errors, probabilities):
    """The mean of the largest magnitudes, which every bound but the Gaussian one must cover."""
    order = np.argsort(-np.abs(errors))
    sizes, probabilities = np.abs(errors)[order], probabilities[order]
    levels = 1 - CONFIDENCES[:, None]
    return np.clip(levels - (np.cumsum(probabilities) - probabilities), 0, probabilities) @ sizes / levels[:, 0]


def build_step_function(starts, values):
    return lambda r: np.minimum.accumulate(values)[np.searchsorted(starts, r, "right") - 1]


def compute_exact_decay(field, probabilities, distances):
    """Of (outcomes, sites) values, whose innovations are at (sites, innovations) distances."""
    starts = np.unique(np.r_[0, distances.ravel()])
    errors = np.zeros(len(starts))
    for values, lags in zip(field.T, distances, strict=True):
        for edge in np.unique(np.r_[0, lags]):
            pattern = (SIGNS[:, lags <= edge] > 0) @ 2 ** np.arange((lags <= edge).sum())
            predicted = np.bincount(pattern, probabilities * values) / np.bincount(pattern, probabilities)
            error = np.sqrt(probabilities @ (values - predicted[pattern]) ** 2)
            is_before_next = starts < lags[lags > edge].min(initial=np.inf)
            errors[is_before_next] = np.maximum(errors[is_before_next], error)
    return build_step_function(starts, errors)


@pytest.mark.parametrize("seed", range(60))
def test_candidates_cover_enumerated_superquantiles(seed):
    rng, markov = np.random.default_rng(seed), seed % 3 == 0
    axes, n = 1 if markov else rng.integers(1, 4), rng.integers(2, 15)
    sources = np.arange(10.0)[None] if markov else rng.integers(0, 6, (axes, 10)) * 1.0
    points = sources[:, rng.integers(0, 10, n)] + rng.choice([0, 0.5]) * rng.integers(-1, 2, (axes, n))
    distances = cdist(points.T, sources.T)
    if markov:
        phi = rng.uniform(0, 0.5)
        probabilities = np.prod(1 + phi * SIGNS[:, 1:] * SIGNS[:, :-1], axis=1) / 2**10
    else:
        probabilities = np.prod(1 + rng.choice([0, -0.9]) * SIGNS, axis=1) / 2**10
    field = SIGNS @ (np.exp(-distances * rng.uniform(0.5, 9)) * rng.choice([1, 1, -1], distances.shape)).T
    field = [field, np.abs(field), np.tanh(3 * field), np.maximum(field, 0.5)][seed % 4]
    field, weights = field - probabilities @ field, rng.normal(1, 0.8, n)
    assumptions = NED(
        std=np.sqrt(probabilities @ field**2).max(),
        bound=np.abs(field).max(),
        decay=compute_exact_decay(field, probabilities, distances),
        mixing=(lambda g: phi ** (np.floor(g) + 1) / 4) if markov else None,
    )
    exact = compute_superquantiles(field @ weights / weights.sum(), probabilities)
    actual = compute_mean_bound(points, assumptions, weights, confidence=CONFIDENCES).candidates.dropna("candidate")
    assert actual.candidate.values.tolist() == ["trivial", "B1", "B4", "B5"]
    assert (actual.values >= exact * (1 - 1e-9)).all()


@pytest.mark.parametrize("seed", range(12))
def test_influence_bound_covers_enumerated_networks(seed):
    rng = np.random.default_rng(seed)
    links = rng.normal(0.5, 1, (10, 10)) * (rng.random((10, 10)) < 0.4) + np.eye(10, k=1)
    links, weights = links / np.abs(links).sum(axis=1).max(), rng.normal(1, 1, 10)
    values = SIGNS
    for _ in range(200):
        values = np.maximum(0.7 * values @ links.T + SIGNS, 0 if seed % 2 else -np.inf)
    model = (NED.tobit if seed % 2 else NED.spatial_autoregression)(links, 0.7, innovation_bound=1, distribution="sign")
    values = values - values.mean(axis=0)
    exact = compute_superquantiles(values @ weights / weights.sum(), np.full(2**10, 2.0**-10))
    assert (compute_mean_bound(np.arange(10), model, weights, confidence=CONFIDENCES).radius >= exact).all()
    assert values.std(axis=0).max() <= model.std * (1 + 1e-12)
    assert np.abs(values).max() <= model.bound


@pytest.mark.parametrize("size", [1, 3, 10])
def test_radius_covers_constant_blocks_at_tied_range(size):
    """The worst field of its range, at spacings that rounding stretches."""
    points = 5e6 + 0.1 * np.arange(400 * size)
    assumptions = NED.finite_range(0.1 * (size - 1) or 0.05, std=1, bound=1)
    actual = compute_mean_bound(points, assumptions, confidence=CONFIDENCES)
    assert (actual.radius >= stats.binom.isf((1 - CONFIDENCES) / 2, 400, 0.5) / 200 - 1).all()
    pairs = (len(points) - np.abs(np.arange(1 - size, size))).sum()
    assert float(actual.candidates.sel(candidate="B1", confidence=0.5)) == pytest.approx(
        np.sqrt(2 * pairs) / len(points)
    )


@pytest.mark.parametrize("family", ["exponential", "spherical", "matern", "gaussian", "cauchy"])
@pytest.mark.parametrize("anisotropy", [None, (0.3, 90)])
def test_gaussian_radius_is_within_two_percent_of_exact(family, anisotropy):
    rng = np.random.default_rng(0)
    points, weights = rng.uniform(0, 20, (2, 300))[:, rng.integers(0, 300, 400)], rng.normal(1, 2, 400)
    model = Dependence(family, sill=2, range=3, nugget=0.5, anisotropy=anisotropy)
    stretched = points.T / [1, 0.3 if anisotropy else 1]
    isotropic = Dependence(family, sill=2, range=3).covariance(cdist(stretched, stretched).ravel())
    covariance = isotropic.values.reshape(400, 400) + 0.5 * np.eye(400)
    exact = stats.norm.ppf(0.975) * np.sqrt(weights @ covariance @ weights) / weights.sum()
    actual = compute_mean_bound(points, NED.gaussian(model), weights)
    assert actual.method == "B2"
    assert exact <= actual.radius <= 1.02 * exact


@pytest.mark.parametrize("name", list_cases(100))
def test_radius_tightly_covers_simulated_quantiles(name):
    case = list_cases(2500)[name]()
    exact = np.quantile(np.abs(case.sample_errors(np.random.default_rng(1), 2000)), CONFIDENCES[:4])
    max_ratios = {"constants": 7, "covariance": 2.8, "model": 1.8 if name != "Tobit" else 3.3}
    for kind, assumptions in build_case_assumptions(case).items():
        ratios = (
            compute_mean_bound(case.points, assumptions, case.weights, confidence=CONFIDENCES[:4]).radius.values / exact
        )
        assert ratios.min() >= 1
        assert ratios[2] <= max_ratios[kind] or (name, kind) == ("Tobit", "constants")


WINDOWED = [
    NED(std=1, bound=2, decay=Geometric(1, 0.4), mixing=Algebraic(0.1, 0.3, 9)),
    NED(std=1, p=1, bound=2, decay=Geometric(1, 0.4)),
    NED.finite_range(1, std=1, bound=2),
    NED.gaussian(Dependence("exponential", sill=1, range=1)),
    NED.independent(std=1, bound=2),
    NED.moving_average(radius=1.5, step=1, innovation_bound=1),
    NED.autoregression([[0.5], [-0.3]], step=1, innovation_std=1),
    NED.tobit(build_rook_matrix(20), 0.4, innovation_bound=1),
]


@pytest.mark.parametrize("assumptions", WINDOWED)
def test_window_radii_match_weighted_means_in_any_batch(assumptions):
    rng, points = np.random.default_rng(0), np.indices((20, 20)).reshape(2, -1) * 1.0
    observations = read_observations(make_site_array(points), ["x", "y"])
    field = pickle.loads(pickle.dumps(convert_assumptions(assumptions, observations.space, observations.unit)))
    weights = rng.normal(1, 1, (6, 400)) * (rng.random((6, 400)) < np.c_[[1, 0.5, 0, 0.02, 0.5, 0.5]])
    weights[4, 7] = np.nan
    csr = sparse.csr_array(weights)
    radii, methods = compute_window_radii(field, points, csr.indptr, csr.indices, csr.data, 0.05)
    assert [METHODS[code] for code in methods[[2, 4]]] == ["none", "none"]
    assert np.isnan(radii[[2, 4]]).all()
    for window in 0, 1, 3, 5:
        mean_radius = compute_mean_bound(points, assumptions, weights[window]).radius * weights[window].sum()
        assert radii[window] == pytest.approx(float(mean_radius), rel=0.08)
        row = csr[[window]]
        assert compute_window_radii(field, points, row.indptr, row.indices, row.data, 0.05)[0] == pytest.approx(
            radii[window]
        )
    assert compute_window_radii(field, points, [0], [], [], 0.05)[0].shape == (0,)
    assert np.isnan(compute_window_radii(field, points, [0, 0], [], [], 0.05)[0]).all()


@pytest.mark.parametrize("assumptions", WINDOWED)
def test_window_radii_merge_repeated_indices(assumptions):
    points = np.indices((20, 20)).reshape(2, -1)
    observations = read_observations(make_site_array(points), ["x", "y"])
    field = convert_assumptions(assumptions, observations.space, observations.unit)
    radii = compute_window_radii(field, points, [0, 3, 5], [4, 90, 4, 4, 90], [1, 1, 1, 2, 1], 0.5)[0]
    assert radii[0] == pytest.approx(radii[1])
