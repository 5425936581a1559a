"""Which direction a coordinate points in, from its name and CF attributes: along x, along y, or vertical."""

import re
from collections.abc import Hashable, Mapping

type Attributes = Mapping[Hashable, object] | Mapping[str, object]

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HORIZONTAL_STANDARD_NAMES = {"projection_x_coordinate": "x", "projection_y_coordinate": "y"}
_HORIZONTAL_WORDS = {
    "x": re.compile(r"x[cs]?|xcoord|utmx|east|eastings?"),
    "y": re.compile(r"y[cs]?|ycoord|utmy|north|northings?"),
}
# Words that may accompany an axis name without changing its meaning, as in "x_utm" or "Easting (m)".
_QUALIFIER = re.compile(r"k?m|ft|met(er|re)s|utm|proj(ected)?|coord(inate)?s?|pos(ition)?|point|site|station|grid|rho")
_VERTICAL_WORD = re.compile(r"depth[stuvw]?|heights?|alt(itude)?|elev(ation)?|p?lev(els?)?|pres(s|sure)?")


def split_words(name: Hashable) -> list[str]:
    """Split `name` into lower-case words at punctuation, digits and camel-case boundaries."""
    return [word.lower() for word in _WORD.findall(str(name))]


def get_horizontal_role(name: Hashable, attrs: Attributes) -> str | None:
    """Return "x" or "y" for a horizontal map coordinate, and otherwise None."""
    if role := _HORIZONTAL_STANDARD_NAMES.get(str(attrs.get("standard_name"))):
        return role
    if (cf_axis := str(attrs.get("axis")).lower()) in _HORIZONTAL_WORDS:
        return cf_axis
    words = " ".join(word for word in split_words(name) if not _QUALIFIER.fullmatch(word))
    if re.search(r"^[xy]_?\d$", str(name), re.IGNORECASE):  # x1 and x2 are numbered predictors
        return None
    return next((role for role, pattern in _HORIZONTAL_WORDS.items() if pattern.fullmatch(words)), None)


def find_horizontal_pair(attrs_by_name: Mapping[str, Attributes]) -> tuple[str, str] | None:
    """Return the names of the first x coordinate and the first y coordinate, if both exist."""
    names = {get_horizontal_role(name, attrs): name for name, attrs in reversed(list(attrs_by_name.items()))}
    return (names["x"], names["y"]) if "x" in names and "y" in names else None


def is_vertical_coordinate(name: Hashable, attrs: Attributes, *, has_horizontal: bool) -> bool:
    """Test for a vertical coordinate. The name "z" counts only if `has_horizontal`."""
    if str(attrs.get("positive")).lower() in ("up", "down") or str(attrs.get("axis")).lower() == "z":
        return True
    if get_horizontal_role(name, attrs):
        return False
    words = [word for word in split_words(name) if not _QUALIFIER.fullmatch(word)]
    if has_horizontal and words == ["z"]:
        return True
    return any(map(_VERTICAL_WORD.fullmatch, words + split_words(attrs.get("standard_name", ""))))
