"""The bound on the weighted mean of every slice in a block, on bare floats."""

import functools
from dataclasses import dataclass

import numpy as np

from xned.bounds.consistency import check_std, check_value_range, find_dependence, measure_interquartile_range
from xned.bounds.field import Field
from xned.bounds.inequality import Inequality, Terms, build_boxes, combine_terms, find_theorem_radius
from xned.bounds.influence import WeightedSums
from xned.bounds.radii import CANDIDATES, NONE, THEOREM, build_design, invert_radius, map_window_batches, select_radius
from xned.engine.compiling import Floats, Integers
from xned.engine.table import Table
from xned.errors import InputError

_LAYOUT_FIELDS = ("min_distance", "effective_dimension", "width", "strips")

type Outputs = dict[str, Floats]  # arrays of shape (..., windows)


@dataclass(frozen=True, eq=False)
class MeanBound:
    """A block function that returns the arrays of `output_shapes`, stacked as (outputs, slices, groups)."""

    field: Field
    levels: Floats
    thresholds: Floats
    use_theorem: bool
    tail_count: int
    value_range: tuple[float, float]
    rejection_level: float  # for one slice
    is_tentative: bool  # report a rejection of independence as the output "rejected" instead of raising

    @property
    def output_shapes(self) -> dict[str, tuple[int, ...]]:
        level_count, threshold_count = len(self.levels), len(self.thresholds)
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(["estimate", "n", "n_eff", "is_convex", "rejected"], ())
        shapes |= {"radius": (level_count,), "method": (level_count,), "probability": (threshold_count,)}
        if not self.use_theorem:
            return shapes | {"candidates": (len(CANDIDATES), level_count)}
        return shapes | {
            "terms": (len(Terms._fields), threshold_count or level_count),
            "layout": (len(_LAYOUT_FIELDS),),
        }

    def __call__(self, table: Table) -> Floats:
        slice_count, group_count, row_count = shape = table.shape
        coordinates = np.concatenate(table.coordinates).reshape(-1, group_count * row_count)
        is_valid = np.broadcast_to(
            table._replace(weights=tuple(map(np.abs, table.weights))).compute_valid_mask(), shape
        )
        raw_weights = np.broadcast_to(table.weights[0] if table.weights else 1.0, shape)
        values = np.broadcast_to(table.values[0], shape)

        # Slices with the same gaps and weights share a window.
        windows_by_key: dict[tuple[int, bytes, bytes], int] = {}
        indices: list[Integers] = []
        weights: list[Floats] = []
        window_indices = np.empty((slice_count, group_count), int)
        estimates, interquartile_ranges = np.full((2, slice_count, group_count), np.nan)
        rejections = np.zeros((slice_count, group_count))
        has_slice_weights = bool(table.weights) and len(table.weights[0]) > 1
        for index in np.ndindex(slice_count, group_count):
            group, mask = index[1], is_valid[index]
            key = group, np.packbits(mask).tobytes(), raw_weights[index].tobytes() if has_slice_weights else b""
            window_indices[index] = window = windows_by_key.setdefault(key, len(windows_by_key))
            if window == len(indices):
                indices.append(np.flatnonzero(mask) + group * row_count)
                weights.append(_normalize_weights(raw_weights[index][mask]))
            if len(slice_values := values[index][mask]):
                check_value_range(slice_values, self.value_range)
                interquartile_ranges[index] = measure_interquartile_range(slice_values, self.field.bound)
                message = find_dependence(
                    self.field, coordinates[:, indices[window]], slice_values, self.rejection_level
                )
                if message and not self.is_tentative:
                    raise InputError(message)
                rejections[index] = message is not None
                estimates[index] = slice_values[0] + weights[window] @ (slice_values.astype(float) - slice_values[0])
        indptr, rows = np.r_[0, np.cumsum(list(map(len, indices)))], np.tile(np.arange(row_count), group_count)
        windows = WeightedSums(coordinates, rows, indptr, np.concatenate(indices), np.concatenate(weights))

        outputs = {name: array[..., window_indices] for name, array in self._bound_windows(windows, row_count).items()}
        check_std(interquartile_ranges, np.fmin(outputs["n_eff"], outputs["n"]), self.field.std)
        outputs |= {"estimate": estimates, "rejected": rejections}
        return np.concatenate([outputs[name].reshape(-1, slice_count, group_count) for name in self.output_shapes])

    def _bound_windows(self, windows: WeightedSums, row_count: int) -> Outputs:
        if self.use_theorem:
            batches = map_window_batches(self._apply_theorem, windows, 1)
        else:
            bits = 6 if row_count <= 1 << 15 else 4 if row_count <= 1 << 18 else 3  # the cost is sites times bins
            batches = map_window_batches(functools.partial(self._select_bounds, bits=bits), windows)
        outputs = {name: np.concatenate([batch[name] for batch in batches], axis=-1) for name in batches[0]}
        is_convex = windows.reduce_entries(np.minimum, windows.weights) > 0
        return outputs | {"n": windows.sizes.astype(float), "is_convex": is_convex.astype(float)}

    def _select_bounds(self, windows: WeightedSums, bits: int) -> Outputs:
        design = build_design(self.field, windows, bits)
        compute_candidates = functools.partial(design.compute_candidates, tail_count=self.tail_count)
        candidates = compute_candidates(self.levels).swapaxes(1, 2)
        radius, method = select_radius(candidates)
        tails = thresholds = np.broadcast_to(self.thresholds, (len(windows), len(self.thresholds)))
        if thresholds.size:
            tails = invert_radius(lambda levels: select_radius(compute_candidates(levels))[0], thresholds)
        with np.errstate(divide="ignore", invalid="ignore"):
            n_eff = self.field.std**2 / design.variance
        return {
            "radius": radius,
            "method": method.astype(float),
            "probability": np.where(design.total_weight > 0, tails.T, np.nan),
            "candidates": candidates,
            "n_eff": n_eff,
        }

    def _apply_theorem(self, window: WeightedSums) -> Outputs:
        """Bound the plain mean of a single window."""
        outputs = {name: np.full((*shape, 1), np.nan) for name, shape in self.output_shapes.items()}
        field, size = self.field, len(window.indices)
        outputs["method"][:] = THEOREM if size else NONE
        if not size:
            return outputs
        if np.ptp(window.weights) > 1e-12 * window.weights[0]:
            raise InputError("method='theorem' is for the plain mean. Leave out weights, or use method='best'.")
        boxes = build_boxes(window.points[:, window.indices], field.distance_map)
        strips = [Inequality(field, box) for box in boxes]
        radii = np.array([find_theorem_radius(strips, level, field.std) for level in self.levels])
        thresholds = self.thresholds if len(self.thresholds) else np.minimum(radii, 1e30 * field.std)
        terms = Terms(*np.transpose([combine_terms(strips, t) for t in thresholds]))
        outputs["radius"][:, 0], outputs["terms"][..., 0] = radii, terms
        outputs["probability"][:, 0] = np.minimum(terms.total[: len(self.thresholds)], 1)
        outputs["n_eff"][0] = size * field.std**2 / max(terms.variance.max(), 1e-300)
        spacing = boxes[0].spacing * (boxes[0].multiplicity == 1) if size > 1 else np.nan
        outputs["layout"][:, 0] = spacing, len(boxes[0].sides), max(box.width for box in boxes), len(boxes)
        return outputs


def _normalize_weights(weights: Floats) -> Floats:
    weights = weights / np.abs(weights).max(initial=0)
    if len(weights) and abs(weights.sum()) <= 1e-9 * np.abs(weights).sum():
        raise InputError(
            "weights sum to zero over a slice's valid observations, so they give no mean. Check their signs."
        )
    return weights / weights.sum()
