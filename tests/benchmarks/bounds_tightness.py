"""Ratios of radii to simulated error quantiles: python -m tests.benchmarks.bounds_tightness [sites] [runs]"""

import sys

import numpy as np

from tests.bounds.fields import build_case_assumptions, compute_mean_bound, list_cases

CONFIDENCES = [0.95, 0.8, 0.99, 0.999]


def main(site_count=10_000, run_count=40_000):
    print("| field | true 95% error | theorem | constants | with covariance | model | minimum at 80% to 99.9% |")
    print("|---|---|---|---|---|---|---|")
    for name, build in list_cases(site_count).items():
        case = build()
        true_quantiles = np.quantile(np.abs(case.sample_errors(np.random.default_rng(1), run_count)), CONFIDENCES)
        cells, min_ratio = dict.fromkeys(["theorem", "constants", "covariance", "model"], ""), np.inf
        for kind, assumptions in build_case_assumptions(case).items():
            result = compute_mean_bound(case.points, assumptions, case.weights, confidence=CONFIDENCES)
            ratios = result.radius.values / true_quantiles
            cells[kind], min_ratio = f"{ratios[0]:.2f} ({result.method.values[0]})", min(min_ratio, ratios.min())
        if case.weights is None:
            result = compute_mean_bound(case.points, build_case_assumptions(case)["constants"], method="theorem")
            cells["theorem"] = f"{float(result.radius) / true_quantiles[0]:.0f}"
        print(f"| {name} | {true_quantiles[0]:.4f} | {' | '.join(cells.values())} | {min_ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
