"""Text and HTML representations of objects, for terminals and notebooks."""

import html
from abc import ABC, abstractmethod

import numpy as np
import xarray as xr

from xned.labelled.unit_syntax import split_number
from xned.labelled.units import strip_unit


def format_value_range(array: xr.DataArray) -> str:
    """Format the value of `array`, or the range of its values, with its unit."""
    data, unit = strip_unit(array.variable)
    values = np.asarray(data, float)[~np.isnan(data)]
    extremes = dict.fromkeys(f"{value:.4g}" for value in ([values.min(), values.max()] if values.size else [np.nan]))
    suffix = f" ({unit.label})" if split_number(unit.label or "")[0] else f" {unit.label}"
    return " to ".join(extremes) + suffix * unit.is_specified


class TableReprMixin(ABC):
    """Mixin that represents an object as a table of its non-empty fields."""

    @abstractmethod
    def _get_repr_fields(self) -> dict[str, str]: ...

    def __repr__(self) -> str:
        fields = self._get_repr_fields()
        width = max(map(len, fields)) + 2
        rows = (f"  {f'{key}:':{width}}{text}" for key, text in fields.items() if text)
        return "\n".join([f"<xned.{type(self).__name__}>", *rows])

    def _repr_html_(self) -> str:
        style, fields = 'style="text-align:left"', self._get_repr_fields().items()
        rows = (f"<tr><th {style}>{html.escape(k)}</th><td {style}>{html.escape(v)}</td></tr>" for k, v in fields if v)
        return f"<table><caption {style}>xned.{type(self).__name__}</caption>{''.join(rows)}</table>"
