"""The options of a local polynomial fit, without labels or units."""

from math import comb
from typing import NamedTuple

from xned.engine.compiling import Integers
from xned.engine.kernels import KernelParameters, build_kernel_parameters
from xned.engine.local.solve import build_design_blocks
from xned.engine.metric import Metric
from xned.engine.search.neighbors import LEAVE_NONE_OUT
lazy from xned.engine.local.losses import Loss

# Multiples of `neighbors` that are tried across a gap. The last bounds the cost and the halo, and spans a gap of
# about ten windows.
GAP_NEIGHBOR_FACTORS = (4, 16)


def count_terms(dimensions: int, degree: int, covariates: int) -> int:
    return comb(dimensions + degree, degree) + covariates


class Smoother(NamedTuple):
    """Options of a local fit. The bandwidth is the larger of `radius` and the distance to neighbour `neighbors`."""

    metric: Metric
    radius: float = 0.0
    neighbors: int = 0
    degree: int = 0
    kernel: tuple[str, int, bool] = ("uniform", 2, False)  # name, order, product
    covariates: int = 0
    leave_out: int = LEAVE_NONE_OUT
    robust: Loss | None = None  # the loss; such a fit needs an index in which no observations are merged

    @property
    def kernel_parameters(self) -> KernelParameters:
        return build_kernel_parameters(*self.kernel, self.metric.dimension_count, self.metric.sphere)

    @property
    def bridges_gaps(self) -> bool:
        """Whether the window may be widened at a target in a gap between sites."""
        return self.neighbors > 0 and self.degree > 0

    @property
    def max_neighbors(self) -> int:
        """The neighbour count of the widest window that the fit may use."""
        return self.neighbors * (GAP_NEIGHBOR_FACTORS[-1] if self.bridges_gaps else 1)

    @property
    def term_count(self) -> int:
        return count_terms(self.metric.dimension_count, self.degree, self.covariates)

    @property
    def moment_count(self) -> int:
        return self.term_count * (self.term_count + 3) // 2

    @property
    def design_blocks(self) -> Integers:
        return build_design_blocks(self.metric.dimension_count, self.degree, self.covariates)

    @property
    def slope_count(self) -> int:
        return self.metric.dimension_count * (self.degree > 0) + self.covariates
