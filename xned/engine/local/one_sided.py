"""A test on the tree's boxes which proves that no window of up to `max_neighbors` surrounds a target.

If the offsets of a window's sites project onto some direction between a > 0 and b, then by Kantorovich's inequality
their squared mean is at least 4ab / (b - a)² times their variance, for any non-negative weights. The target's
Mahalanobis distance is therefore at least 1 if b / a is at most 3 + √8.
"""

from collections.abc import Callable

import numpy as np

from xned.engine.compiling import Floats, Integers, compile_variants
from xned.engine.lanes import allocate_stack, any_lane, load, minimum, splat, sqrt, store, where
from xned.engine.local.moments import Windows, fill_design
from xned.engine.metric import compute_squared_length, compute_tangent_frame
from xned.engine.search.neighbors import LEAVE_FOLD_OUT
from xned.engine.search.tree import NEXT, START, STOP, Tree, compute_max_box_distance, compute_min_box_distance

_MAX_PROJECTION_RATIO = 5.8  # just below 3 + √8
_RADIUS_FACTORS = (1.05, 1.2, 1.5, 2.0, 3.0, 4.5)  # on the bandwidth: the radii tried as a bound on the widest window
_COUNT_RESOLUTION = 1 / 4  # a node below this fraction of the required count is not split in order to count its sites


@compile_variants
def _build_proof_loop(axes: int, sphere: bool) -> Callable[..., None]:
    terms = 1 + axes - sphere

    def prove_packets(
        tree: Tree,
        targets: Floats,
        groups: Integers,
        directions: Floats,
        h2: Floats,
        scale: Floats,
        support2: float,
        max_site_count: int,
        out: Floats,
    ) -> None:
        """Set `out` to 1 where a ball holds `max_site_count` sites, all far enough along the unit `directions`."""
        center, offset, gradient = allocate_stack(axes), allocate_stack(axes), allocate_stack(axes)
        design, nodes, boxes = allocate_stack(terms), tree.nodes, tree.boxes
        for packet in range(len(groups)):
            for axis in range(axes):
                center[axis] = load(targets, (axis, packet))
            window, root = load(h2, (packet,)), tree.roots[groups[packet]]
            frame = compute_tangent_frame(center, scale[0]) if sphere else (window, window, window, window, window)
            for axis in range(axes):  # the projection is linear in the offset
                for other in range(axes):
                    offset[other] = splat(1.0 * (other == axis))
                fill_design(design, offset, frame, scale, axes, sphere, 1, 0)
                gradient[axis] = splat(0.0)
                for term in range(1, terms):
                    gradient[axis] += design[term] * load(directions, (packet, term - 1))
            required_count = min(max_site_count, nodes[root, STOP] - nodes[root, START])
            for factor in _RADIUS_FACTORS:  # `window` becomes NaN in each lane that is decided
                radius2, count, node = window * (factor * factor), splat(0.0), root
                min_projection = sqrt(radius2 * support2) * (1 / _MAX_PROJECTION_RATIO)
                while node < nodes[root, NEXT]:
                    is_within = compute_min_box_distance(boxes, node, center, offset, scale, axes, sphere) <= window * (
                        factor * factor * support2
                    )
                    if not any_lane(is_within):
                        node = nodes[node, NEXT]
                        continue
                    projection, size = splat(0.0), nodes[node, STOP] - nodes[node, START]
                    for axis in range(axes):
                        low, high = boxes[node, axis, 0] - center[axis], boxes[node, axis, 1] - center[axis]
                        projection += minimum(low * gradient[axis], high * gradient[axis])
                    failing = is_within & (projection < min_projection)
                    far2 = compute_max_box_distance(boxes, node, center, offset, scale, axes, sphere)
                    undercounted = is_within & (far2 > radius2) & (count < required_count)
                    if nodes[node, NEXT] > node + 1 and (
                        any_lane(failing) or (size > _COUNT_RESOLUTION * required_count and any_lane(undercounted))
                    ):
                        node += 1
                        continue
                    for site in range(nodes[node, START], nodes[node, STOP] if any_lane(failing) else 0):
                        projection = splat(0.0)
                        for axis in range(axes):
                            offset[axis] = tree.points[axis, site] - center[axis]
                            projection += offset[axis] * gradient[axis]
                        inside = compute_squared_length(offset, scale, axes, sphere) <= radius2 * support2
                        window = where(inside & (projection < min_projection), np.nan, window)
                    count += where(far2 <= radius2, size, 0.0)
                    node = nodes[node, NEXT]
                proven = (window > 0.0) & (count >= required_count)
                store(out, (packet,), where(proven, 1.0, load(out, (packet,))))
                window = where(proven, np.nan, window)

    return prove_packets


def find_one_sided_targets(windows: Windows, moments: Floats, distances2: Floats, missing_count: int) -> np.ndarray:
    """Return a mask, of (packets, WIDTH), of targets whose Mahalanobis distance is at least 1 in every wider window.

    `moments` and `distances2` are those of `windows`, none of which is empty in all slices. `missing_count` bounds the
    number of sites that lack a value in any one slice.
    """
    smoother, metric = windows.smoother, windows.smoother.metric
    out = np.zeros_like(windows.h2[:, 0])
    if smoother.leave_out == LEAVE_FOLD_OUT or smoother.kernel_parameters.polynomials.size:
        return out > 0
    terms = np.arange(1, 1 + metric.dimension_count)
    high, low = np.maximum.outer(terms, terms), np.minimum.outer(terms, terms)
    with np.errstate(all="ignore"):  # NaN in an empty window, which proves nothing
        means = moments[:, :, terms * (terms + 1) // 2] / moments[:, :, :1]
        lengths4 = np.square(np.square(means).sum(axis=2))
        squares = np.einsum("psaw,psabw,psbw->psw", means, moments[:, :, high * (high + 1) // 2 + low], means)
        # The solve ignores a direction in which the sites do not vary, and its distance is then below the bound.
        is_singular = lengths4 > 1.01 * distances2 * (squares / moments[:, :, 0] - lengths4)
        directions = np.nansum(means, axis=1)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    is_testable = ~is_singular.any(axis=1) & np.isfinite(directions).all(axis=1)
    _build_proof_loop(metric.axis_count, metric.sphere)(
        windows.sample.tree,
        np.ascontiguousarray(windows.points),
        windows.groups,
        np.ascontiguousarray(directions),
        np.where(is_testable, windows.h2.max(axis=1), np.nan),
        metric.scale,
        smoother.kernel_parameters.support2,
        min(smoother.max_neighbors + int(missing_count), windows.sample.tree.points.shape[1]),
        out,
    )
    return out > 0
