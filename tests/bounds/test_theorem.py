"""The corrected theorem against values from 40-digit arithmetic, and against counterexamples to the printed one."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.bounds.fields import compute_mean_bound, make_site_array
from xned import NED, Algebraic, Geometric, InputError
from xned.bounds.inequality import Box
from xned.bounds.rate import check_rate
from xned.bounds.theorem import Theorem

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text())
CASES = [case for key in ("theorem1", *(f"corollary{i}" for i in (1, 2, 3, 4))) for case in REFERENCE[key]]
NAMES = {"n_block": "block_sites", "Q": "blocks", "V": "variance", "E": "exponential", "R": "approximation"}
NAMES |= {"K4": "coupling_bounded", "K5": "coupling_mean", "T": "truncation", "L": "truncation_level"}
LINE = {"n": 10**6, "min_distance": 1, "sides": 10**6 - 1}
GEOMETRIC = NED(std=0.6, bound=1, decay=Geometric(0.6, 1.5))


def build_decay(inputs):
    if inputs["kind"] == "geometric":
        length = (inputs["b"] * np.log(inputs["nu"])) ** (-1 / inputs["gamma"])
        return Geometric(inputs["scale"], length, inputs["gamma"])
    return Algebraic(inputs["scale"], inputs["length"], inputs["gamma"]) if inputs["kind"] == "algebraic" else None


def build_theorem(inputs):
    assumptions = NED(
        std=inputs["sigma"],
        bound=inputs.get("A"),
        decay=build_decay(inputs["Delta"]),
        mixing=build_decay(inputs["psi_eps"]),
        covariance=(lambda _: inputs["Sigma"]) if "Sigma" in inputs else None,
        p=inputs["p"],
        mean_absolute=inputs.get("sigma1"),
        moment=(2 + inputs["delta"], inputs["sigma_2d"]) if "delta" in inputs else None,
        tail=(inputs["eta"], inputs["kappa"]) if "eta" in inputs else None,
    )
    box = {"min_distance": inputs["d0"], "sides": inputs["H"], "dimension": inputs["d"], "width": inputs["H0"]}
    return Theorem(assumptions, n=inputs["N"], tau=inputs["tau"], block_variance=inputs.get("Omega"), **box)


@pytest.mark.parametrize("case", CASES)
def test_terms_match_reference(case):
    inputs, expected = case["inputs"], case["outputs"]
    theorem, block = build_theorem(inputs), inputs.get("P", expected.get("P"))
    result = theorem.tail(inputs["t"], block_size=block, truncation=expected.get("L"))
    for key in NAMES.keys() & expected.keys():
        assert float(result[NAMES[key]]) == pytest.approx(expected[key], rel=1e-9, abs=0), key
    assert float(result.probability) == pytest.approx(min(expected["total4"], expected["total5"]), rel=1e-9, abs=0)
    if "Omega" not in inputs:
        assert theorem.tail(inputs["t"]).probability <= result.probability * 1.05


def test_geometric_block_matches_reference():
    for case, form in zip(REFERENCE["corollary1"], ["bounded", "bounded", "mean"], strict=True):
        block = build_theorem(case["inputs"]).geometric_block(case["inputs"]["Theta"], form)
        assert block == pytest.approx(case["outputs"]["P"], rel=1e-9)


@pytest.mark.parametrize("case", REFERENCE["assumption11_theorem2"])
def test_check_rate_matches_reference(case):
    inputs, expected = case["inputs"], case["outputs"]
    names = {"n": "N", "moments": "p0", "smoothness": "alpha", "predictors": "D", "effective_dimension": "d2"}
    options = {name: inputs[key] for name, key in (names | {"p": "p", "support_growth": "theta"}).items()}
    result = check_rate(expected["gamma_must_exceed"] * 1.01, **options)
    thresholds = [expected[key] for key in ("p0_must_exceed", "g2", "g3", "g4", "h", "rate")]
    np.testing.assert_allclose([*result.required.values(), result.bandwidth, result.rate], thresholds, rtol=1e-9)
    assert result.assured == (inputs["theta"] == 0)
    assert check_rate(expected["gamma_must_exceed"] * 0.99, **options).failed[0].startswith("R2")


def test_rate_reads_assumptions_and_names_the_failure():
    assert check_rate(GEOMETRIC, n=100, moments=3).assured
    assert check_rate(GEOMETRIC, n=100, moments=2.5).failed == ("R1: moments is 2.5, and must exceed 2.5",)
    slow = NED(std=1, decay=Geometric(1, 1), mixing=Algebraic(1, 1, 2))
    assert [text[:2] for text in check_rate(slow, n=100, moments=6).failed] == ["R2", "R3", "R4"]


def test_inverses_agree_with_the_tail():
    theorem = Theorem(GEOMETRIC, **LINE)
    radius = theorem.radius(0.99)
    assert theorem.tail([radius, radius * 0.999]).probability.values.round(6).tolist() > [0.01, 0.01]
    assert theorem.tail(radius).probability <= 0.01
    assert theorem.sample_size(radius, 0.99) == pytest.approx(10**6, rel=1e-5)
    with pytest.raises(InputError, match="too slowly"):
        Theorem(NED(std=1, bound=1, mixing=Algebraic(1, 1, 0.1)), **LINE).sample_size(0.01)


def test_theorem_converts_units():
    labelled = NED(std="0.6 K", bound="1000 mK", decay=Geometric("0.6 K", "1500 m"))
    number, unit = Theorem(labelled, n=10**6, min_distance="1 km", sides="999999000 m").radius().split()
    assert (float(number), unit) == (pytest.approx(Theorem(GEOMETRIC, **LINE).radius()), "K")


def test_theorem_on_sites_matches_theorem_class():
    result = compute_mean_bound(np.arange(20_000), GEOMETRIC, method="theorem")
    assert float(result.radius) == pytest.approx(Theorem(GEOMETRIC, n=20_000, min_distance=1, sides=19_999).radius())
    assert float(result.exponential + result.coupling + result.approximation) == pytest.approx(0.05)
    assert (result.method, result.min_distance, result.effective_dimension, result.vacuous) == ("theorem", 1, 1, False)
    assert compute_mean_bound(np.arange(20), GEOMETRIC, method="theorem").vacuous


def test_duplicates_do_not_reduce_radius():
    once, twice = (
        compute_mean_bound(np.repeat(np.arange(5000), copies), GEOMETRIC, method="theorem") for copies in (1, 2)
    )
    assert twice.min_distance == 0
    assert float(twice.radius) == pytest.approx(float(once.radius))
    assert compute_mean_bound(np.zeros(9), GEOMETRIC, method="theorem").vacuous


def test_block_site_count_allows_two_in_3d_cube():
    assert Box(100, 3, 1.0, (9, 9, 9)).count_block_sites(2**-0.5) >= 2


def test_block_site_count_is_at_least_one():
    assert Box(100, 1, 10.0, (990,)).count_block_sites(1.0) >= 1


def test_a_thin_slab_does_not_remove_the_tail():
    rare = NED.independent(std=1e-4, bound=1)
    theorem = Theorem(rare, n=1000, min_distance=1, sides=999, dimension=2, width=1e-9)
    exact, line = stats.binom.sf(0, 1000, 1e-8), np.array([np.arange(1000), np.arange(1000) % 2 * 1e-9])
    assert theorem.tail(0.0005).probability >= exact
    assert all(
        compute_mean_bound(line, rare, t=0.0005, method=method).probability >= exact for method in ("best", "theorem")
    )


def test_a_thin_slab_does_not_remove_the_covariance():
    model = NED.autoregression(0.9, step=1, innovation_bound=0.1)
    constants = NED(std=model.std, bound=model.bound, decay=model.decay)
    assert Theorem(constants, **LINE, dimension=2, width=1e-9).variance(10_000) >= 19 * model.std**2


def test_covariance_bound_includes_davydov_constant():
    assert NED(std=1, mixing=lambda _: 0.25, moment=(4, 1)).covariance_bound(5) >= 1


def test_the_variance_counts_the_cells_of_a_plane():
    plane = Theorem(NED.finite_range(3, std=1), n=10**4, min_distance=1, sides=[99, 99])
    assert plane.variance(99) >= 9  # a field that is constant on 3 by 3 tiles


def test_partial_blocks_are_coupled():
    assert Box(100, 2, 1.0, (2.02, 2.02)).count_blocks(np.array(1.0)) - 1 == 3


def test_mixing_corollary_decreases_with_t():
    tail = Theorem(NED.finite_range(2, std=1, bound=1), **LINE).tail([0.02, 0.05]).probability
    assert 0 < tail[1] < tail[0] < 1


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_laplace_variables_keep_their_tails_at_any_scale(scale):
    laplace = NED(std=scale * 2**0.5, decay=Geometric(0, 1), tail=(scale / 2, 0))
    one = Theorem(laplace, n=1, min_distance=1, sides=0)
    assert (one.tail(scale * np.array([5, 50, 300])).probability >= np.exp(-np.array([5, 50, 300]))).all()
    unscaled = Theorem(NED(std=2**0.5, decay=Geometric(0, 1), tail=(0.5, 0)), **LINE)
    assert Theorem(laplace, **LINE).radius() == pytest.approx(scale * unscaled.radius())


def test_union_over_strips_covers_joint_error():
    strips = np.array([np.tile(np.arange(40), 2), np.repeat([0, 100], 40)])
    two_signs = NED.finite_range(50, std=1, bound=1)  # one sign for each strip
    result = compute_mean_bound(strips, two_signs, t=0.75, method="theorem")
    assert result.strips == 2
    assert result.probability >= 0.5
    assert compute_mean_bound(strips, two_signs, t=0.75).probability >= 0.5


def test_theorem_names_missing_assumptions():
    data = make_site_array(np.arange(9))
    for assumptions, options, message in [
        (NED(std=1, bound=1, covariance=Geometric(1, 1)), {}, "decay or mixing"),
        (NED.independent(std=1), {}, "bound or tail"),
        (GEOMETRIC, {"weights": data.x + 1}, "plain mean"),
        (None, {}, "needs assumptions"),
    ]:
        with pytest.raises(InputError, match=message):
            data.ned.bernstein("x", assumptions, method="theorem", **options)
    with pytest.raises(InputError, match="cannot be"):
        Theorem(GEOMETRIC, n=1000, min_distance=1, sides=10)
