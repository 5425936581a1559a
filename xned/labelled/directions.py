"""Directional data: detection from metadata, and conversion between angles and their sine and cosine components."""

import re
from dataclasses import dataclass
from math import sqrt, tau

import numpy as np
import xarray as xr

from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.axes import DEGREE
from xned.labelled.numbers import map_elementwise
from xned.labelled.observations import read_values
from xned.labelled.units import Unit, get_array_unit

_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DIRECTION_TOKEN = re.compile(r"[a-z]*(directions?|heading|azimuth)|bearing|(wind|wave|w)dir")
# These have other meanings too, so they require an angle unit.
_AMBIGUOUS_TOKEN = re.compile(r"(?!nadir)[a-z]*dir|dir[a-z]{1,2}|drct|m?wd|hdg|azi?m?|aspect|course|cog")
# A dispersion of directions, or a difference of two, is a linear quantity.
_LINEAR_TOKEN = re.compile(
    r"spr(ead(ing)?)?|sd|st?dev|std(dev|err)?|sigma|deviation|var(iance|iability)?|err(or)?|rmse?|unc(ertainty)?"
    r"|accuracy|width|resolution|shear|diff(erence)?|change|bias|offset|correction|qc|flag|count"
)
# Degrees followed by a reference direction, which is not part of the unit: "degT", "degrees clockwise from north".
_REFERENCED_DEGREES = re.compile(r"(deg(ree)?s?|°)[ _(]*(t|m|(true|mag|from|clockwise|cw|rel).*)", re.IGNORECASE)
_ROUNDING_TOLERANCE = 1e-12  # relative to a full turn, or to a unit vector


def _split_tokens(name: object) -> list[str]:
    """Split a snake_case or camelCase name into lower-case words, up to a CF "at" qualifier."""
    tokens = [token.lower() for token in _TOKEN.findall(str(name or ""))]
    return tokens[: tokens.index("at")] if "at" in tokens else tokens


def _get_period(unit: Unit) -> float | None:
    """Return a full turn in `unit`, or None if it is not an angle unit. A missing unit means degrees."""
    if not unit.is_specified or _REFERENCED_DEGREES.fullmatch(str(unit.label).strip()):
        return 360.0
    conversion = DEGREE.compute_conversion(unit)
    return conversion and 360 * abs(conversion[0])


def is_direction(data: xr.DataArray) -> bool:
    """Return whether the `standard_name` or the name, together with the unit, identifies `data` as directions."""
    standard_tokens, name_tokens = _split_tokens(data.attrs.get("standard_name")), _split_tokens(data.name)
    tokens = standard_tokens + name_tokens
    if any(map(_LINEAR_TOKEN.fullmatch, tokens)):
        return False
    unit = get_array_unit(data)
    if not unit.is_specified:
        # Only the head noun counts, which excludes "bearing_capacity". An explicit unit of "1" is no angle.
        head_nouns = [] if unit.label else [token for token in name_tokens if token not in ("m", "deg", "true")][-1:]
        return any(map(_DIRECTION_TOKEN.fullmatch, standard_tokens + head_nouns))
    has_keyword = any(_DIRECTION_TOKEN.fullmatch(token) or _AMBIGUOUS_TOKEN.fullmatch(token) for token in tokens)
    return has_keyword and _get_period(unit) is not None


def read_transform(data: xr.DataArray, transform: object, other_choices: tuple[str, ...] = ()) -> str | None:
    """Validate `transform` and return "direction", None, or one of `other_choices`.

    For data that are not directions, "auto" becomes None, or stays "auto" if there are `other_choices` to select from.
    """
    if transform is None:
        return None
    choices = ("auto", "direction", *other_choices)
    if not isinstance(transform, str) or transform.lower() not in choices:
        raise InputError(f"transform={transform!r} is not known. Choose from {', '.join(map(repr, choices))}, or None.")
    if transform.lower() != "auto":
        return transform.lower()
    if isinstance(data, xr.DataArray) and is_direction(data):
        return "direction"
    return "auto" if other_choices else None


def check_not_direction(data: xr.DataArray, call_name: str) -> None:
    """Raise `InputError` if `data` holds directions, which the call `call_name` would treat as linear values."""
    if isinstance(data, xr.DataArray) and is_direction(data):
        raise InputError(
            f"{call_name} does not support directions, and the data are directions (name={data.name!r}, "
            f"standard_name={data.attrs.get('standard_name')!r}): 359 and 1 degrees would differ by 358. Apply it "
            "to their sine and cosine, or use mean, regress or krige. To treat the angles as linear values, pass "
            "data.rename('angle').drop_attrs(deep=False)."
        )


@dataclass(frozen=True, eq=False)
class Directions:
    """Angles as unit vectors, with the convention in which results are reported. Variables are unitless floats."""

    sine: xr.Variable
    cosine: xr.Variable
    unit: Unit  # of the angles
    period: float  # a full turn in `unit`
    origin: xr.Variable  # scalar lower end of the reported interval: 0 or -period / 2

    def compute_angle(self, sine: xr.Variable, cosine: xr.Variable) -> xr.Variable:
        """Return the direction of each vector in [origin, origin + period); NaN for a zero vector."""
        angle = _apply_ufunc(np.arctan2, sine, cosine) * (self.period / tau)
        tolerance = _ROUNDING_TOLERANCE * self.period  # rounding must not turn 0 into 359.999...
        offset = ((angle - self.origin + tolerance) % self.period - tolerance).clip(0, None)
        return (offset + self.origin).where(_compute_length(sine, cosine).notnull())

    def compute_stderr(self, sine: xr.Variable, cosine: xr.Variable, tangential_stderr: xr.Variable) -> xr.Variable:
        """Return the delta-method standard error of `compute_angle`, at most that of a uniform direction."""
        stderr = tangential_stderr / _compute_length(sine, cosine) * (self.period / tau)
        return stderr.clip(None, self.period / sqrt(12))

    def compute_radius(self, sine: xr.Variable, cosine: xr.Variable, tangential_radius: xr.Variable) -> xr.Variable:
        """Return the half-width of the confidence arc: half a turn if the vector is not significantly nonzero."""
        ratio = tangential_radius / _compute_length(sine, cosine)
        radius = _apply_ufunc(np.arcsin, ratio.clip(None, 1)) * (self.period / tau)
        return radius.where(~(ratio >= 1), self.period / 2)

    def compute_tangential_residuals(self, sine: xr.Variable, cosine: xr.Variable) -> xr.Variable:
        """Return sin(observed angle - angle of the given vector) for each observation."""
        return (self.sine * cosine - self.cosine * sine) / _compute_length(sine, cosine)


def compute_tangential_stderr(
    sine: xr.Variable, cosine: xr.Variable, sine_stderr: xr.Variable, cosine_stderr: xr.Variable
) -> xr.Variable:
    """Return the standard error perpendicular to a vector whose components have uncorrelated errors."""
    return _apply_ufunc(np.hypot, cosine * sine_stderr, sine * cosine_stderr) / _compute_length(sine, cosine)


def read_directions(data: xr.DataArray) -> Directions:
    """Convert the angles in `data` to unit vectors, lazily if `data` is lazy. Missing values stay NaN."""
    angles, unit = read_values(data, keep_float32=False)
    period = _get_period(unit)
    if period is None:
        raise InputError(
            f"transform='direction' requires an angle unit, but the data are in {unit.label!r}. "
            "Set their units to 'degree' or 'radian', or pass transform=None."
        )
    minimum, maximum = angles.fillna(np.inf).min(), angles.fillna(-np.inf).max()
    origin = map_elementwise(_select_origin, minimum.data, maximum.data, period, unit.is_specified)
    radians = angles * (tau / period)
    return Directions(
        _apply_ufunc(np.sin, radians), _apply_ufunc(np.cos, radians), unit, period, xr.Variable((), origin)
    )


def _select_origin(minimum: Floats, maximum: Floats, period: float, has_unit: bool) -> Floats:
    """Return -period / 2 for signed angles, and otherwise 0."""
    # Over less than half a turn in radians, both readings of the unit give nearly the same mean.
    if not has_unit and max(-minimum, maximum) <= tau + 0.01 and maximum - minimum > tau / 2:
        raise InputError(
            f"The directions have no units and range from {minimum:g} to {maximum:g}, so they may be radians or "
            "degrees. Set their 'units' attribute to 'radian' or 'degree'."
        )
    is_signed = minimum < 0 and -minimum >= maximum - period / 2
    return np.array(-period / 2 if is_signed else 0.0)


def _compute_length(sine: xr.Variable, cosine: xr.Variable) -> xr.Variable:
    """Return the length of each vector; NaN where it is zero to rounding."""
    length = _apply_ufunc(np.hypot, sine, cosine)
    return length.where(length > _ROUNDING_TOLERANCE)


def _apply_ufunc(function: np.ufunc, *variables: xr.Variable) -> xr.Variable:
    return xr.apply_ufunc(function, *variables, dask="allowed", keep_attrs=False)
