"""The public description of a kernel."""

from dataclasses import dataclass

from xned.engine.kernels import KERNEL_NAMES
from xned.errors import InputError
from xned.labelled.numbers import read_boolean_option, read_choice_option, read_integer_option

MAX_ORDER = 12


@dataclass(frozen=True)
class Kernel:
    """A kernel of u = distance / bandwidth, which is zero beyond u = 1 (u = 6 for the Gaussian).

    Parameters
    ----------
    name : str
        "uniform", "triangular", "epanechnikov", "biweight", "triweight", "tricube", "cressman" or "gaussian".
    order : int
        An even number up to 12. Above 2, the profile is multiplied by the polynomial in u² that makes every
        moment below this order vanish. Such a kernel has negative lobes, and needs ``degree=0``.
    product : bool
        Multiply one kernel for each predictor, instead of taking one of the overall distance. A lon/lat pair
        is one factor.

    Examples
    --------
    >>> import xned
    >>> xned.Kernel("epanechnikov", order=4, product=True)
    Kernel(name='epanechnikov', order=4, product=True)
    """

    name: str
    order: int = 2
    product: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", read_choice_option(self.name, "kernel", KERNEL_NAMES))
        object.__setattr__(self, "order", read_integer_option(self.order, "order", 2, MAX_ORDER))
        if self.order % 2:
            raise InputError(f"order={self.order} is odd, but a symmetric kernel's is even. Use {self.order + 1}.")
        object.__setattr__(self, "product", read_boolean_option(self.product, "product"))


def read_kernel(kernel: object) -> Kernel:
    return kernel if isinstance(kernel, Kernel) else Kernel(read_choice_option(kernel, "kernel", KERNEL_NAMES))
