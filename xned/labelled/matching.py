"""Matching the variables of a targets argument to a fit's predictors, by name, geographic role and CRS."""

from collections.abc import Container, Hashable, Mapping

import pandas as pd
import xarray as xr

from xned.errors import InputError
from xned.labelled.crs import CrsKind, GridMapping, find_grid_mapping
from xned.labelled.geographic import LON_LAT, Candidate, find_candidates
from xned.labelled.geometries import convert_geometries, holds_geometries, unpack_geometry_frame
from xned.labelled.lookup import format_suggestion
from xned.labelled.observations import Observations
from xned.labelled.space import Space

type Entries = Mapping[Hashable, object]

# Keyword options of the methods that also take targets as keywords.
_OPTION_NAMES = {"chunks", "confidence", "kind", "max_distance"}
_KIND_DESCRIPTIONS = {
    "geographic": "true longitude and latitude",
    "rotated": "rotated-pole coordinates",
    "projected": "projected coordinates",
}


def _unpack_targets(targets: object) -> dict[Hashable, object]:
    if targets is None:
        return {}
    if isinstance(targets, pd.Series) and holds_geometries(targets):
        targets = targets.to_frame(targets.name or "geometry")
    if isinstance(targets, pd.DataFrame):  # rows are points
        frame = targets.reset_index() if targets.index.nlevels > 1 else targets
        has_geometries = any(holds_geometries(column) for _, column in frame.items())
        targets = unpack_geometry_frame(frame) if has_geometries else xr.Dataset.from_dataframe(frame)
    if isinstance(targets, xr.DataArray):
        return {targets.name: targets, **targets.coords}
    if isinstance(targets, xr.Dataset):
        return {name: targets[name] for name in targets.variables}
    if isinstance(targets, Mapping):
        return dict(targets)
    raise InputError(
        f"targets must be a Dataset, DataArray or mapping, not {type(targets).__name__}. "
        "Name the predictor, as in predict(x=values)."
    )


def collect_entries(targets: object, indexers: Mapping[str, object]) -> Entries:
    """Merge `targets` and `indexers` by name. A DataArray in a mapping contributes its coordinates too."""
    entries = _unpack_targets(targets) | _unpack_targets(indexers)
    for value in list(entries.values()) if indexers or type(targets) is dict else ():
        if isinstance(value, xr.DataArray):
            entries |= {name: value[name] for name in value.coords if name not in entries}
    geometries = next((value for value in entries.values() if holds_geometries(value)), None)
    if isinstance(geometries, xr.DataArray):
        pair, mapping_variables = convert_geometries(geometries)
        points = geometries.coords.to_dataset().assign_coords(pair | mapping_variables)
        entries = {name: points[name] for name in pair} | {k: v for k, v in entries.items() if k not in pair}
    return entries


def _get_input_names(observations: Observations) -> list[str]:
    return list(dict.fromkeys(observations.space.unwrapped.names + [axis.names[0] for axis in observations.covariates]))


def _format_option_hint(name: str) -> str:
    return f"The keyword {name}= is an option: pass these targets as a mapping, as in predict({{{name!r}: values}})."


def check_names_are_not_options(observations: Observations) -> None:
    """Raise if a call without targets cannot be distinguished from one whose keywords were read as options."""
    names = _get_input_names(observations)
    if _OPTION_NAMES.issuperset(names):
        raise InputError(f"targets are required for the predictor {names[0]!r}. {_format_option_hint(names[0])}")


def _find_key(entries: Entries, name: str, ranks: Mapping[Hashable, tuple[bool, int]]) -> Hashable | None:
    """Return `name` in any letter case, or else the key with the highest rank; None unless it is unique."""
    if name in entries:
        return name
    matches = [key for key in entries if str(key).lower() == name.lower()]
    matches = matches or [key for key, rank in ranks.items() if rank == max(ranks.values())]
    return matches[0] if len(matches) == 1 else None


def get_site_kind(space: Space, grid_mapping: GridMapping | None) -> CrsKind | None:
    """Return the type of the horizontal predictors' CRS; None if it is unknown."""
    if space.is_geographic:
        return "rotated" if space.axes[0].attrs[0].get("standard_name") == "grid_longitude" else "geographic"
    return grid_mapping.kind if grid_mapping else None


def _check_same_crs(
    observations: Observations, name: str, key: Hashable, candidate: Candidate | None, grid_mapping: GridMapping | None
) -> None:
    """Raise unless the target coordinate `key` is in the CRS of the predictor `name`, as far as both are known."""
    site_mapping = find_grid_mapping(observations.data)
    if not (observations.space.is_geographic or site_mapping):
        return
    # The predictor's name without attributes denotes the predictor, even if that is rotated.
    if candidate and key == name and not (candidate.has_cf_attributes or grid_mapping):
        return
    target_kind = candidate.crs_kind if candidate else grid_mapping.kind if grid_mapping else None
    if not target_kind or not (site_kind := get_site_kind(observations.space, site_mapping)):
        return
    site_crs, target_crs = _KIND_DESCRIPTIONS[site_kind], _KIND_DESCRIPTIONS[target_kind]
    if site_kind == target_kind:
        # A projected grid mapping does not describe auxiliary longitudes and latitudes.
        if not (site_mapping and grid_mapping and site_mapping.kind == grid_mapping.kind == site_kind):
            return
        if site_mapping.is_equivalent(grid_mapping):
            return
        site_crs, target_crs = f"the CRS {site_mapping}", f"the CRS {grid_mapping}"
    raise InputError(
        f"targets: {key!r} is in {target_crs}, but the predictor {name!r} is in {site_crs}. They cannot be "
        "reprojected unless both have a grid mapping. Add it, as with .rio.write_crs, or transform the targets."
    )


def list_horizontal_variables(observations: Observations, entries: Entries) -> dict[Hashable, xr.Variable]:
    """Return the entries that may be horizontal coordinates. A plain array is represented by a scalar."""
    other_names = set(_get_input_names(observations)) - set(observations.space.horizontal_names)
    return {
        key: value.variable if isinstance(value, xr.DataArray) else xr.Variable((), 0)
        for key, value in entries.items()
        if key not in other_names
    }


def match_predictors(
    observations: Observations, entries: Entries, grid_mapping: GridMapping | None, without: Container[str] = ()
) -> dict[str, Hashable]:
    """Return the key in `entries`, whose CRS is `grid_mapping`, of each predictor and covariate not in `without`."""
    space, horizontal_names = observations.space, observations.space.horizontal_names
    names = [name for name in _get_input_names(observations) if name not in without]
    variables = list_horizontal_variables(observations, entries) if horizontal_names else {}
    candidates = find_candidates(variables, grid_mapping)
    roles = dict(zip(horizontal_names, LON_LAT, strict=False)) if space.is_geographic else {}
    site_kind = get_site_kind(space, None)

    keys = {}
    for name in names:
        ranks = {key: (c.crs_kind == site_kind, c.score) for key, c in candidates.items() if c.role == roles.get(name)}
        key = _find_key(entries, name, ranks)
        if key is None:
            remedy = _format_option_hint(name) if name in _OPTION_NAMES else f"Give each of {names}."
            raise InputError(
                f"targets lack {name!r}; they hold {[key for key in entries if key is not None]}. "
                f"{format_suggestion(name, entries.keys() - set(names))}{remedy}"
            )
        if name in horizontal_names:
            _check_same_crs(observations, name, key, candidates.get(key), grid_mapping)
        keys[name] = key
    return keys
