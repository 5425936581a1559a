"""Parse CF and pint unit strings into products of powers, and format them so that UDUNITS and pint both read them."""

import functools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pint
from pint.util import ParserHelper

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_DEGREE = r"(?i:deg(?:ree)?s?[ _.]?|° ?)"

# Names that pint rejects or reads differently from UDUNITS, and names that both misread: mb is not a millibarn.
_ALIASES = {
    rf"{_DEGREE}(?i:c|celsius|centigrade)|(?i:celsius)|^C$|℃": "degC",
    rf"{_DEGREE}(?i:f|fahrenheit)|(?i:fahrenheit)|^F$|℉": "degF",
    rf"{_DEGREE}(?i:k|kelvin)": "K",
    rf"{_DEGREE}(?i:r|rankine)": "degR",
    rf"{_DEGREE}(?i:e|east|n|north|t|true)|(?i:deg(?:ree)?s?)|(?:arc|angular)_?deg(?:ree)?s?": "degree",
    rf"^{_DEGREE}(?i:w|west|s|south)$": "(-1 degree)",
    r"^(?i:dec(?:imal)?[ _.]*deg(?:ree)?s?|dd)$": "degree",
    "^(?:[yY]|Y[SE])$": "year",
    "^(?:mo|M[SE])$|mon": "month",
    "^D$": "day",
    "mb|^MB$": "mbar",
    "^db$": "dbar",
    "(?i:hpa)": "hPa",
    "^(?:M|masl|m asl|m a.s.l.)$|gpm": "m",
    "^MM$": "mm",
    "nmiles?": "nautical_mile",
    "US_survey_f(?:oo|ee)t": "survey_foot",
    "US_(?:survey|statute)_miles?": "survey_mile",
    "international_feet": "foot",
    "mil": "thou",
    "(?i:mm_?hg)": "mmHg",
    "gamma": "nT",
    "mGal|mgal": "milligalileo",
    "(?i:ppmv?)": "ppm",
    "(?i:ppbv?)": "(1e-9)",
    "pptv": "(1e-12)",
    "^ppt$": "parts_per_thousand",  # undefined on purpose: oceanographers mean 1e-3, and chemists 1e-12
    "DU|(?i:dobsons?)": "(446.2 umol / m**2)",
    "PVU": "(1e-6 K * m**2 / kg / s)",
    "molec(?:ule)?s?": "particle",
}
_ALIAS_PATTERNS = [(re.compile(rf"(?<![^\W\d])(?<!°)(?:{key})(?![^\W\d])"), name) for key, name in _ALIASES.items()]

# The pint units that UDUNITS also reads: by symbol with any prefix, and by the given spelling without one.
_PREFIXED_UNITS = {
    *("meter", "gram", "second", "kelvin", "mole", "ampere", "radian", "steradian", "pascal", "bar", "newton"),
    *("joule", "watt", "volt", "siemens", "tesla", "hertz", "becquerel", "sievert", "liter", "henry"),
    *("coulomb", "poise"),
}
_UNPREFIXED_UNITS = {
    name: name for name in ("minute", "hour", "day", "week", "month", "year", "degree", "ppm", "ohm", "sverdrup")
} | {
    **{name: name for name in ("foot", "inch", "mile", "nautical_mile", "knot", "count")},
    "percent": "%",
    "degree_Rankine": "degR",
    "delta_degree_Fahrenheit": "degR",
    "delta_degree_Celsius": "K",
}
# Other short names keep their case, since Ca, Fe or DIN is a substance and not a prefixed unit.
_CASELESS_NAME = re.compile(r"(?i)\w{4,}|[kcn]m|kg|ft|mi|in|nmi|sec|min|hrs?|day|yrs?|rad|bar")
_OFFSET_UNITS = {"degC", "degF", "degRe", "degree_Celsius", "degree_Fahrenheit", "degree_Reaumur"}


class UnitTerms(NamedTuple):
    """A unit as `scale` times a product of named units, each raised to an exponent."""

    scale: float
    powers: tuple[tuple[str, float], ...]

    @property
    def has_offset(self) -> bool:
        return any(name in _OFFSET_UNITS for name, _ in self.powers)

    def remove_offset(self) -> UnitTerms:
        """Replace each temperature scale that has an offset by its unit of differences."""
        powers = tuple((f"delta_{name}" if name in _OFFSET_UNITS else name, power) for name, power in self.powers)
        return self._replace(powers=powers)


def multiply_terms(factors: Iterable[tuple[UnitTerms, float]]) -> UnitTerms:
    """Return the product of `terms ** exponent` over `factors`."""
    scale, powers = 1.0, dict[str, float]()
    for terms, exponent in factors:
        scale *= terms.scale**exponent
        for name, power in terms.powers:
            powers[name] = powers.get(name, 0) + power * exponent
    return UnitTerms(scale, tuple((name, power) for name, power in powers.items() if power))


def split_number(text: str) -> tuple[str, str]:
    """Split `text` into a leading number and the remainder. The 1 of "1/s" belongs to the remainder."""
    match = re.fullmatch(rf"\s*({NUMBER})(?![\d.]|\s*/)\s*\*?\s*(.*)", text, re.DOTALL)
    return (match[1], match[2]) if match else ("", text)


def _rewrite_exponent(match: re.Match[str]) -> str:
    """Rewrite m2 and s-1 as powers, but keep a chemical formula such as CO2."""
    name, exponent = match.groups()
    is_formula = exponent.isdigit() and re.search("[A-Z]{2}$", name) and name != "KM"
    return match[0] if is_formula else f"{name}**{exponent}"


def _rewrite_cf_syntax(text: str) -> str:
    for pattern, name in _ALIAS_PATTERNS:
        text = pattern.sub(name, text)
    text = re.sub(r"(?<=[A-Za-z\d)])[.-](?=[A-Za-z(])", " ", text.replace("%", " percent").replace("‰", " permille"))
    text = re.sub(r"(?<=[\w)])\s*\(", " * (", text)  # pint would read "a**2 (b)" as a**(2 b)
    return re.sub(r"(?<![\w.])([^\W\d]+|10(?=-))([-+]?\d+)(?![\w.])", _rewrite_exponent, text)


@functools.lru_cache(maxsize=1024)
def parse_terms(text: str, pint_syntax: bool = False) -> UnitTerms | None:
    """Parse `text`, or return None if it is not a product of powers. Unit names need not be defined."""
    if not pint_syntax:
        text = re.sub(r"\)([-+]?\d+)(?![\w.])", r")**\1", _rewrite_cf_syntax(text.strip()))
    if re.search(r"(?<![\d.][eE])(?<=[^*^(])[-+]", re.sub(r"\s", "", text)):  # a sum or a range, such as "0-1"
        return None
    try:
        parsed: Any = ParserHelper.from_string(text.strip())
        powers = tuple((name, float(power)) for name, power in parsed.items() if name != "dimensionless")
        terms = UnitTerms(float(parsed.scale), powers)
    except Exception:  # pint's parser raises nearly every built-in exception type
        return None
    if not 0 < abs(terms.scale) < math.inf:
        return None
    return terms if [power for _, power in powers] == [1] else terms.remove_offset()


def normalize_case(terms: UnitTerms) -> UnitTerms:
    """Convert to lower case each name that pint defines only in lower case, such as KM."""
    parse_name, powers = pint.get_application_registry().parse_unit_name, []
    for name, power in terms.powers:
        is_miscased = _CASELESS_NAME.fullmatch(name) and not parse_name(name) and parse_name(name.lower())
        powers.append((name.lower() if is_miscased else name, power))
    return terms._replace(powers=tuple(powers))


def _get_portable_terms(name: str) -> UnitTerms:
    """Express the unit `name` in names that UDUNITS and pint share. An undefined name is kept."""
    registry = pint.get_application_registry()
    if candidates := registry.parse_unit_name(name):
        prefix, base_name, _ = candidates[0]
        if base_name in _PREFIXED_UNITS:
            name = re.sub("[µμ]", "u", registry.get_symbol(prefix + base_name))
        elif base_name in _UNPREFIXED_UNITS:
            scale = registry.get_root_units(f"{prefix}{base_name} / {base_name}")[0] if prefix else 1.0
            return UnitTerms(scale, ((_UNPREFIXED_UNITS[base_name], 1),))
        elif registry.Quantity(0.0, name).to_root_units().magnitude == 0:  # not logarithmic, as dB is
            base = registry.Quantity(1.0, name).to_base_units()
            return UnitTerms(float(base.magnitude), tuple((registry.get_symbol(n), p) for n, p in base.unit_items()))
    return UnitTerms(1.0, ((name, 1),))


def format_terms(terms: UnitTerms, *, portable: bool) -> str:
    """Format `terms` for pint and, if `portable`, for UDUNITS too."""
    if portable:
        factors = [(_get_portable_terms(name), power) for name, power in normalize_case(terms).powers]
        terms = multiply_terms([(UnitTerms(terms.scale, ()), 1), *factors])
    numerator = [] if math.isclose(terms.scale, 1, rel_tol=1e-14) else [f"{terms.scale:.15g}"]
    denominator: list[str] = []
    for name, power in terms.powers:
        # UDUNITS has no fractional powers: it rejects " ** 0.5", but would read "m^0.5" as 5.
        operator = "^" if power % 1 == 0 else " ** "
        (numerator if power > 0 else denominator).append(name if abs(power) == 1 else f"{name}{operator}{abs(power):g}")
    return " / ".join([" ".join(numerator) or "1", *denominator])
