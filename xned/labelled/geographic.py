"""Detection of longitude and latitude, from CF attributes, names and the CRS."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import xarray as xr

from xned.errors import InputError
from xned.labelled.axes import DEGREE, KM, KM_PER_DEGREE, Sphere, build_sphere_axis
from xned.labelled.crs import CrsKind, GridMapping
from xned.labelled.lengths import Length
from xned.labelled.numbers import read_boolean_option
from xned.labelled.roles import get_horizontal_role, is_vertical_coordinate, split_words
from xned.labelled.units import Unit, strip_unit

LON_LAT = ("lon", "lat")
_STANDARD_NAMES = {"lon": "longitude", "lat": "latitude"}
_ROLE_BY_DIRECTION = {"x": "lon", "y": "lat"}
_KEYWORDS = {"lon": re.compile(r"(longitude?|long?|lng)s?"), "lat": re.compile(r"(latitude?|lat)s?")}
_CF_UNITS = {
    "lon": re.compile(r"(deg(ree)?s?|°)[ _]?(e|east|w|west)", re.IGNORECASE),
    "lat": re.compile(r"(deg(ree)?s?|°)([ _]?(n|north|south)|[ _]s)", re.IGNORECASE),
}
# Words that may accompany "lon" or "lat" without changing its meaning.
_QUALIFIER = re.compile(r"deg(ree)?s?|dec(imal)?|dd|rad(ians)?|nav|geo|gps|wgs|[enxy]|east|north|site|station")
_ROTATED_NAME = re.compile(r"^r(ot)?_?(lon|lat)|rotated", re.IGNORECASE)
_OTHER_ANGLE_NAME = re.compile(r"angle|aspect|azim|dip|dir|heading|phase|slope|strike|zenith", re.IGNORECASE)

# Evidence scores in ascending order. A variable's score is that of its name plus that of its attributes.
_WORD_SCORE = 1  # one word of a longer name
_PAIR_SCORE = 2  # names that differ only in "lon" and "lat", or x and y in a geographic CRS
_NAME_SCORE = 3  # the whole name
_CF_SCORE = 4  # units or standard_name


class Candidate(NamedTuple):
    """A variable that may be a longitude or a latitude."""

    role: str
    score: int
    is_rotated: bool  # it is measured from a rotated pole

    @property
    def crs_kind(self) -> CrsKind:
        return "rotated" if self.is_rotated else "geographic"

    @property
    def has_cf_attributes(self) -> bool:
        return self.score >= _CF_SCORE


@dataclass(frozen=True, eq=False)
class Equator(Sphere):
    """A longitude without a latitude, embedded on the equator so that it is periodic.

    It has one name and two coordinate columns. Lengths are stored in km, and given and reported as angles.
    """

    @property
    def reporting_scale(self) -> tuple[float, Unit]:
        return 1 / KM_PER_DEGREE, DEGREE

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        pair = replace(self, names=(*self.names, "latitude"), angle_units=(*self.angle_units, DEGREE))
        longitude, _ = Sphere.to_floats(pair, [variables[0], xr.Variable((), 0.0)], argument)
        return [longitude, xr.zeros_like(longitude)]

    def convert_length(self, length: Length) -> float | None:
        unit = next(unit for unit in (length.unit, self.angle_units[0], DEGREE) if unit.is_specified)
        return super().convert_length(length._replace(unit=unit)) if unit.compute_conversion(DEGREE) else None

    def describe_valid_lengths(self) -> str:
        return f"{self.key!r} is a longitude: give an angle such as '10 deg'"


def _may_be_angle(variable: xr.Variable) -> bool:
    """Test for a numeric variable whose unit is an angle or absent."""
    if variable.dtype.kind not in "iufO":
        return False
    unit = strip_unit(variable)[1]
    return not unit.is_specified or _get_unit_role(unit) is not None or bool(unit.compute_conversion(DEGREE))


def _get_unit_role(unit: Unit) -> str | None:
    return next((role for role in LON_LAT if _CF_UNITS[role].fullmatch((unit.label or "").strip())), None)


def _score_name(name: object, role: str) -> int:
    words = [word for word in split_words(str(name)) if not _QUALIFIER.fullmatch(word)]
    if not any(map(_KEYWORDS[role].fullmatch, words)):
        return 0
    return _NAME_SCORE if len(words) == 1 else _WORD_SCORE


def _has_partner(name: Hashable, role: str, names: Iterable[Hashable]) -> bool:
    """Test whether replacing the keyword of `role` in `name` gives another of `names`, as with XLONG and XLAT."""
    stem, match_count = _KEYWORDS[role].subn("*", str(name).lower())
    other_keyword = _KEYWORDS["lat" if role == "lon" else "lon"]
    return bool(match_count) and any(other_keyword.sub("*", str(other).lower()) == stem for other in names)


def _classify_variable(
    name: Hashable, variable: xr.Variable, names: Iterable[Hashable], grid_mapping: GridMapping | None
) -> Candidate | None:
    standard_name = str(variable.attrs.get("standard_name", "")).strip().lower()
    long_name = str(variable.attrs.get("long_name", ""))
    direction_role = _ROLE_BY_DIRECTION.get(get_horizontal_role(name, {}) or "")
    unit_role = _get_unit_role(strip_unit(variable)[1])
    crs_kind = grid_mapping.kind if grid_mapping and direction_role and _may_be_angle(variable) else None
    scores = {}
    for role in LON_LAT:
        is_paired = _has_partner(name, role, names) or (role == direction_role and crs_kind not in (None, "projected"))
        long_name_score = _score_name(long_name, role) if _STANDARD_NAMES[role] in long_name.lower() else 0
        has_cf_attribute = role == unit_role or standard_name.removeprefix("grid_") == _STANDARD_NAMES[role]
        name_score = max(_score_name(name, role), long_name_score, _PAIR_SCORE * is_paired)
        scores[role] = name_score + _CF_SCORE * has_cf_attribute
    role = max(scores, key=scores.__getitem__)
    if scores["lon"] == scores["lat"] or not _may_be_angle(variable):
        return None
    has_rotated_name = any(_ROTATED_NAME.search(text) for text in (str(name), long_name))
    is_rotated = standard_name.startswith("grid_") or crs_kind == "rotated"
    return Candidate(role, scores[role], is_rotated or (has_rotated_name and standard_name != _STANDARD_NAMES[role]))


def find_candidates[K: Hashable](
    variables: Mapping[K, xr.Variable], grid_mapping: GridMapping | None = None
) -> dict[K, Candidate]:
    """Return the variables that may be longitudes or latitudes, by descending score."""
    classified = {name: _classify_variable(name, v, variables, grid_mapping) for name, v in variables.items()}
    candidates = [(name, candidate) for name, candidate in classified.items() if candidate]
    return dict(sorted(candidates, key=lambda item: -item[1].score))


def get_geographic_role(name: Hashable, variable: xr.Variable) -> str | None:
    """Return "lon" or "lat" if the name or attributes of `variable` indicate one."""
    candidate = _classify_variable(name, variable, (), None)
    return candidate.role if candidate else None


def find_lon_lat_pair(variables: Mapping[str, xr.Variable], grid_mapping: GridMapping | None) -> list[str]:
    """Return the names of the most likely pair, preferring true to rotated coordinates; empty if there is none."""
    candidates = find_candidates(variables, grid_mapping)
    for is_rotated in False, True:
        names = {
            candidate.role: name
            for name, candidate in reversed(candidates.items())
            if candidate.is_rotated == is_rotated and candidate.score >= _PAIR_SCORE
        }
        if len(names) == 2:
            return [names[role] for role in LON_LAT]
    return []


def _build_ambiguity_error(names: Iterable[str], argument: str) -> InputError:
    return InputError(
        f"{argument}: {list(names)} may be longitude and latitude, but their names and attributes do not confirm it. "
        "If they are, pass sphere=True or set their units to 'degrees_east' and 'degrees_north'. If they are not, "
        "pass sphere=False."
    )


def _check_planar(variables: Mapping[str, xr.Variable], recognised: list[str], argument: str) -> None:
    """Raise if `variables`, of which at most the `recognised` ones have a role, may still contain a lon/lat pair."""
    suspects = list(recognised)
    for name, variable in variables.items():
        if name in recognised or variable.dtype.kind not in "iufO":
            continue
        unit = strip_unit(variable)[1]
        if not _may_be_angle(variable):  # named lon or lat, in a unit that is neither an angle nor a length
            is_suspect = any(
                _score_name(name, role) == _NAME_SCORE for role in LON_LAT
            ) and not unit.compute_conversion(KM)
        elif get_horizontal_role(name, variable.attrs):
            is_suspect = unit.is_specified or bool(recognised)
        else:
            is_suspect = (
                unit.is_specified and "standard_name" not in variable.attrs and not _OTHER_ANGLE_NAME.search(name)
            )
        suspects += [name] * is_suspect
    if len(suspects) > max(len(recognised), 1):
        raise _build_ambiguity_error(suspects, argument)


def _complete_pair(variables: Mapping[str, xr.Variable], names: dict[str, str], argument: str) -> list[str]:
    """Fill the roles missing from `names` for sphere=True: with x and y, or else in the order of `variables`."""
    unassigned = [name for name in variables if name not in names.values() and variables[name].dtype.kind in "iufO"]
    unassigned.sort(key=lambda name: is_vertical_coordinate(name, variables[name].attrs, has_horizontal=True))
    for name in list(unassigned):
        role = _ROLE_BY_DIRECTION.get(get_horizontal_role(name, variables[name].attrs) or "")
        if role and role not in names:
            names = names | {role: name}
            unassigned.remove(name)
    if len(names) + len(unassigned) < 2:
        raise InputError(f"sphere=True needs a longitude and a latitude, but {argument} is {list(variables)}.")
    return [names.get(role) or unassigned.pop(0) for role in LON_LAT]


def _select_names(
    variables: Mapping[str, xr.Variable], candidates: dict[str, Candidate], is_required: bool, argument: str
) -> list[str]:
    """Return the longitude and latitude, a longitude alone, or no names."""
    names = {candidate.role: name for name, candidate in reversed(candidates.items())}
    confirmed = [name for name, candidate in candidates.items() if candidate.score >= _PAIR_SCORE]
    if set(confirmed) - set(names.values()) and (is_required or "lon" in names):
        raise InputError(f"{argument} has more than one lon/lat pair: {confirmed}. Give one, or sphere=False.")
    if is_required:
        return _complete_pair(variables, names, argument)
    if len(names) == 2:
        if len(confirmed) < 2:
            raise _build_ambiguity_error([names[role] for role in LON_LAT], argument)
        return [names[role] for role in LON_LAT]
    # As one word of a longer name, "long" is usually the adjective.
    recognised = [name for name in names.values() if name in confirmed or "long" not in split_words(name)]
    _check_planar(variables, recognised, argument)
    return recognised if "lon" in names else []


def read_sphere_axis(
    variables: Mapping[str, xr.Variable], sphere: bool | None, argument: str, grid_mapping: GridMapping | None
) -> Sphere | None:
    """Return the axis of the longitude and latitude among `variables`; None if they are all planar."""
    if sphere is not None and not read_boolean_option(sphere, "sphere"):
        return None
    candidates = find_candidates(variables, grid_mapping)
    names = _select_names(variables, candidates, sphere is not None, argument)
    if not names:
        return None
    rotations = {candidates[name].is_rotated for name in names if name in candidates}
    if len(rotations) > 1:
        raise InputError(f"{argument}: only one of {names} refers to a rotated pole. Give two coordinates of one grid.")
    axis = build_sphere_axis((names[0], names[-1]), [variables[names[0]], variables[names[-1]]])
    if any(rotations):
        rotated_attrs = ({"standard_name": f"grid_{name}", "units": "degrees"} for name in _STANDARD_NAMES.values())
        axis = replace(axis, attrs=tuple(old | new for old, new in zip(axis.attrs, rotated_attrs, strict=True)))
    if len(names) == 2:
        return axis
    return Equator(axis.names[:1], axis.attrs[:1], axis.unit, axis.angle_units[:1], dtypes=axis.dtypes[:1])
