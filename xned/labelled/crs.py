"""Coordinate reference systems, read from CF grid mappings and compared with the optional pyproj."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import xarray as xr

from xned.errors import InputError

if TYPE_CHECKING:
    import pyproj

type CrsKind = Literal["geographic", "rotated", "projected"]

_DEFINITION_KEYS = ("crs_wkt", "spatial_ref", "epsg_code")
_KINDS: dict[str, CrsKind] = {"latitude_longitude": "geographic", "rotated_latitude_longitude": "rotated"}
_PROJECTED_WKT = re.compile(r"\s*PROJ(CS|CRS)\[")
# Two CRSs are equal if they agree to about a centimetre; in degrees or in metres.
_ANGULAR_TOLERANCE, _LINEAR_TOLERANCE = 1e-7, 1e-2


@dataclass(frozen=True, eq=False)
class GridMapping:
    """The attributes that define a coordinate reference system."""

    attrs: Mapping[str, object]

    @property
    def definition(self) -> str | None:
        """The WKT or authority code, if the attributes include one."""
        return next((str(self.attrs[key]) for key in _DEFINITION_KEYS if key in self.attrs), None)

    @cached_property
    def crs(self) -> pyproj.CRS | None:
        """The parsed CRS; None if pyproj rejects the attributes."""
        try:
            import pyproj
        except ImportError as error:
            raise InputError(
                f"Reading the CRS {self} requires pyproj. Install it with 'pip install pyproj'."
            ) from error
        try:
            return pyproj.CRS(self.definition) if self.definition else pyproj.CRS.from_cf(dict(self.attrs))
        except pyproj.exceptions.CRSError, KeyError:
            return None

    def read_crs(self, subject: str) -> pyproj.CRS:
        """Return the parsed CRS, or raise InputError. `subject` names the variables that are in this CRS."""
        if self.crs is None:
            raise InputError(
                f"{subject} have the CRS {self}, which pyproj cannot read. Set a valid one, as with .rio.write_crs."
            )
        return self.crs

    @property
    def unit_label(self) -> str:
        """The unit of the coordinates."""
        crs = self.read_crs("The coordinates")
        if crs.is_geographic:
            return "degree"
        factor = crs.axis_info[0].unit_conversion_factor
        return "m" if factor == 1 else f"{factor!r} m"

    def to_variable(self) -> xr.Variable:
        """Return a CF grid mapping variable that GDAL reads too."""
        attrs = self.read_crs("The coordinates").to_cf()
        return xr.Variable((), 0, attrs | {"spatial_ref": attrs["crs_wkt"]})

    @property
    def kind(self) -> CrsKind | None:
        """The type of the coordinates; None if the CRS is invalid."""
        if "grid_mapping_name" in self.attrs:
            return _KINDS.get(str(self.attrs["grid_mapping_name"]), "projected")
        if _PROJECTED_WKT.match(self.definition or ""):
            return "projected"
        if self.crs is None:
            return None
        if not self.crs.is_geographic:
            return "projected"
        return "rotated" if self.crs.is_derived else "geographic"

    def is_equivalent(self, other: GridMapping) -> bool:
        """Test whether both systems give a point the same coordinates, however they are spelled."""
        if (self.definition and self.definition == other.definition) or repr(self.attrs) == repr(other.attrs):
            return True
        if self.crs is None or other.crs is None:
            return False
        return self.crs.equals(other.crs, ignore_axis_order=True) or _have_equal_coordinates(self.crs, other.crs)

    def __str__(self) -> str:
        if self.definition is None:
            return str({key: np.asarray(value).tolist() for key, value in self.attrs.items()})
        wkt_name = re.search(r'"(.*?)"', self.definition)
        return repr(wkt_name[1] if wkt_name else self.definition)


def _have_equal_coordinates(first: pyproj.CRS, second: pyproj.CRS) -> bool:
    """Project test points into both systems: a global lattice, and the centre of each area of use."""
    import pyproj

    if first.geodetic_crs is None or second.geodetic_crs is None:  # local systems have no position on the Earth
        return False
    points = [(lon, lat) for lon in range(-170, 180, 40) for lat in (-70, -35, 5, 45, 75)]
    areas = [area for crs in (first, second) if (area := crs.area_of_use)]
    lon, lat = np.array(points + [((a.west + a.east) / 2, (a.south + a.north) / 2) for a in areas]).T
    coordinates = np.array(
        [pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat) for crs in (first, second)]
    )
    is_finite = np.isfinite(coordinates).all(axis=0)
    tolerance = _ANGULAR_TOLERANCE if first.is_geographic else _LINEAR_TOLERANCE
    first_values, second_values = coordinates[:, is_finite]
    return bool(is_finite.any()) and np.allclose(first_values, second_values, rtol=1e-8, atol=tolerance)


def is_grid_mapping(variable: xr.Variable) -> bool:
    """Test whether `variable` is a CF grid mapping variable."""
    return not variable.ndim and any(key in variable.attrs for key in ("grid_mapping_name", *_DEFINITION_KEYS))


def find_grid_mapping(container: object) -> GridMapping | None:
    """Return the CRS of a DataArray or Dataset: from its grid mapping variable, or else its `crs` attribute."""
    if not isinstance(container, xr.DataArray | xr.Dataset):
        return None
    variables = container.variables if isinstance(container, xr.Dataset) else container.coords.variables
    mappings = {name: variable for name, variable in variables.items() if is_grid_mapping(variable)}
    if mappings:
        declared_name = container.encoding.get("grid_mapping", container.attrs.get("grid_mapping"))
        return GridMapping(mappings.get(declared_name, next(iter(mappings.values()))).attrs)
    return GridMapping({"crs_wkt": container.attrs["crs"]}) if "crs" in container.attrs else None
