"""The loss of a fit other than least squares."""

from dataclasses import dataclass, field

import numpy as np

from xned.engine.compiling import Floats

LEAST_SQUARES, HUBER, BISQUARE, MEDIAN, TABULATED, QUANTILE = range(-1, 5)
# In scales. A median with slopes is Huber's fit with so narrow a core that it is nearly least absolute deviations.
TUNING_CONSTANTS = {HUBER: 1.345, BISQUARE: 4.685, MEDIAN: 0.1}

# A residual of u scales has the index TABLE_CELL_COUNT * u / (u + TABLE_MIDPOINT), so the table reaches to infinity.
TABLE_CELL_COUNT, TABLE_MIDPOINT = 1 << 16, 2.0


@dataclass(frozen=True)
class Loss:
    code: int
    name: str
    quantile: float = 0.5
    table_bytes: bytes = field(default=b"", repr=False)  # immutable, so that the loss can be hashed and compared

    def __str__(self) -> str:
        return self.name

    @property
    def tuning_constant(self) -> float:
        return TUNING_CONSTANTS.get(self.code, 1.0)

    @property
    def table(self) -> Floats:
        """For `TABULATED`, psi(u) / u and psi'(u) at each node, as (nodes, 2). Otherwise empty."""
        return np.frombuffer(self.table_bytes).reshape(-1, 2)

    def score_residuals(self, residuals: Floats) -> Floats:
        """Return twice the check loss of observations less estimates, which for the median is the absolute error."""
        return 2 * residuals * (self.quantile - (residuals < 0))


NO_LOSS = Loss(LEAST_SQUARES, "least squares")
