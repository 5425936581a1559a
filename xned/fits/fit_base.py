"""`FitBase`: the state and the labelling that every group of `Fit`'s methods uses."""

import xarray as xr

from xned.fits.estimator import (
    Estimator,
)
from xned.labelled.results import attach_unit
from xned.labelled.targets import Targets
from xned.labelled.units import Unit


class FitBase:
    def __init__(self, estimator: Estimator) -> None:
        self._estimator, self._observations = estimator, estimator.observations

    def _get_estimand_attrs(self) -> dict[str, str]:
        estimand = getattr(self._estimator, "estimand", None)  # the settings also label lengths, which may compute
        return {"estimand": estimand} if estimand else {}

    def _label_variable(
        self, numbers: xr.Variable, targets: Targets, unit: Unit, mask: xr.Variable | None = None, **attrs: str
    ) -> xr.Variable:
        numbers = numbers if mask is None else numbers.where(mask)
        return attach_unit(
            numbers.astype(self._observations.dtype, copy=False).transpose(*targets.order), unit, **attrs
        )
