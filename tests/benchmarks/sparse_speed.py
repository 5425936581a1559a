"""The time and memory of regress_sparse, beside the cross-validated lasso.

Run as ``python -m tests.benchmarks.sparse_speed [ROWSxVARIABLES ...]``.
"""

import sys
import warnings

from sklearn.exceptions import ConvergenceWarning

import xned  # noqa: F401
from tests.benchmarks.measure import measure_call
from tests.benchmarks.sparse_accuracy import make_lasso
from tests.sparse.models import TUNING_MODELS, simulate_regression

SIZES = "400x1000", "2000x1000", "10000x1000"
MODELS = "noise", "linear", "product", "two", "three"


def print_timing(name, row_count, variable_count):
    y, x, _ = simulate_regression(TUNING_MODELS[name], row_count, variable_count, seed=10_000)
    sparse_timing = measure_call(lambda: y.ned.regress_sparse(x, "variable"))
    lasso_timing = measure_call(lambda: make_lasso().fit(x.values, y.values))
    exact = list(sparse_timing.result.selected.values) == TUNING_MODELS[name].support
    cells = (
        f"{sparse_timing.cpu_time:.2f} | {sparse_timing.wall_time:.2f} | "
        f"{sparse_timing.megabytes:.0f} | {'yes' if exact else 'no'} | {lasso_timing.cpu_time:.2f}"
    )
    print(f"| {row_count} | {variable_count} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| n | D | model | CPU, s | wall, s | extra MB | exact support | the lasso's CPU, s |")
    print("|---|---|---|---|---|---|---|---|")
    for size in sys.argv[1:] or SIZES:
        for model in MODELS:
            print_timing(model, *map(int, size.split("x")))
