"""Results change only on purpose. Correctness is tested elsewhere, against independent answers."""

import numpy as np
import pytest

from tests.snapshots.calls import CALLS, load_snapshots, run_call

RELATIVE_TOLERANCE = 1e-4  # rounding differs between processors, and moves where an optimiser stops


@pytest.mark.parametrize("name", CALLS)
def test_result_matches_snapshot(name):
    actual = run_call(name)
    for path, expected in load_snapshots()[name].items():
        np.testing.assert_allclose(actual[path], expected, rtol=RELATIVE_TOLERANCE, atol=1e-7, err_msg=path)
