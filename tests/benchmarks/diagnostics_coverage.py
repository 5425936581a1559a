"""Simulate the coverage and error rates of the diagnostics. An optional argument sets the run count."""

import sys
import warnings

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist

import xned
from tests.diagnostics.fields import (
    CORRELATIONS,
    XY,
    make_site_array,
    simulate_fractional_noise,
    simulate_gaussian_values,
)

SITE_COUNT = 1500
FAMILIES = CORRELATIONS | {"cauchy, power 1": lambda u: (1 + u * u) ** -0.5}
FIELDS = [  # family, nugget's fraction of the variance, average pairwise correlation
    ("exponential", 0, 0.002),
    ("exponential", 0, 0.02),
    ("exponential", 0.5, 0.02),
    ("exponential", 0.85, 0.02),
    ("spherical", 0.1, 0.02),
    ("matern", 0.1, 0.02),
    ("gaussian", 0.1, 0.02),
    ("gaussian", 0.5, 0.02),
    ("cauchy", 0.1, 0.02),
    ("cauchy, power 1", 0.1, 0.02),
]


def make_designs():
    rng = np.random.default_rng(42)
    clustered = rng.random((30, 2))[rng.integers(30, size=SITE_COUNT)] + 0.03 * rng.normal(size=(SITE_COUNT, 2))
    return {"uniform": rng.random((SITE_COUNT, 2)), "clustered": clustered}


def build_covariance(points, family, nugget, average):
    d = cdist(points, points)
    sampled_distances = d[np.triu_indices(SITE_COUNT, 1)][::17]
    length = optimize.brentq(
        lambda r: (1 - nugget) * FAMILIES[family](sampled_distances / r).mean() - average, 1e-5, 10
    )
    return (1 - nugget) * FAMILIES[family](d / length) + (nugget + 1e-9) * np.eye(SITE_COUNT)


def format_coverage(points, matrix, run_count, seed):
    result = make_site_array(points, simulate_gaussian_values(matrix, run_count, seed)).ned.mean(XY)
    covered, ideal = (result.lower < 0) & (result.upper > 0), 1.96 * np.sqrt(matrix.mean())
    return f"{covered.mean():.3f} | {(result.upper - result.estimate).mean() / ideal:.2f}"


def print_mean_table(run_count):
    print("| family | nugget | average correlation | uniform: coverage | width | clustered: coverage | width |")
    print("|---|---|---|---|---|---|---|")
    print(
        "| independent | 1 | 0 |",
        *(f"{format_coverage(p, np.eye(SITE_COUNT), run_count, 99)} |" for p in make_designs().values()),
    )
    for seed, (family, nugget, average) in enumerate(FIELDS):
        cells = (
            f"{format_coverage(p, build_covariance(p, family, nugget, average), run_count, seed)} |"
            for p in make_designs().values()
        )
        print(f"| {family} | {nugget} | {average} |", *cells, flush=True)


def print_moran_table(run_count):
    print("\n| sites | values | rejected at 5%: permutation | normal |\n|---|---|---|---|")
    for seed, (design, points) in enumerate(make_designs().items()):
        noise = np.random.default_rng(seed).normal(size=(run_count, SITE_COUNT))
        for name, values in ("normal", noise), ("lognormal", np.exp(noise)):
            result = make_site_array(points, values).ned.moran(XY, permutations=199)
            rates = (f"{(result[test] <= 0.05).mean():.3f} |" for test in ("pvalue", "pvalue_normal"))
            print(f"| {design} | {name} |", *rates)


def print_memory_table(run_count):
    print("\n| d | mean estimate | standard deviation | stderr | flagged as long memory |\n|---|---|---|---|---|")
    for seed, d in enumerate([-0.2, 0, 0.2, 0.4]):
        result = simulate_fractional_noise(d, 2000, run_count, seed).ned.memory("time")
        cells = result.d.mean(), result.d.std(), result.stderr.mean(), result.long_memory.mean()
        print(f"| {d} |", *(f"{cell:.3f} |" for cell in cells))


def print_decay_table(run_count):
    print("\n| family | called algebraic | called anisotropic |\n|---|---|---|")
    points = make_designs()["uniform"]
    for seed, family in enumerate(FAMILIES):
        data = make_site_array(
            points,
            simulate_gaussian_values(
                build_covariance(points, family, 0.1, 0.05 if "power" in family else 0.02), run_count, seed
            ),
        )
        with warnings.catch_warnings(action="ignore", category=xned.XnedWarning):
            models = [field.ned.dependence(XY) for field in data]
        algebraic, anisotropic = np.mean([(m.decay == "algebraic", bool(m.anisotropy)) for m in models], axis=0)
        print(f"| {family} | {algebraic:.2f} | {anisotropic:.2f} |")


if __name__ == "__main__":
    run_count = int(sys.argv[1]) if sys.argv[1:] else 2000
    print_mean_table(run_count)
    print_moran_table(run_count)
    print_memory_table(run_count)
    print_decay_table(run_count // 50)
