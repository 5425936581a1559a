"""The exact covariance of linear combinations of observations, as a double sum over all pairs."""

import numpy as np

from xned.engine.compiling import Floats, allocate_aligned, as_readonly_floats, compile_loop
from xned.engine.lanes import WIDTH, get_lane_indices, load, load_flat, splat, store, where
from xned.engine.likelihood.innovations import QuadraticModel, correlate_with_slope

_PAIRS_PER_CALL = 1 << 23  # about 10 ms, so that a KeyboardInterrupt is handled promptly


@compile_loop
def _sum_lower_triangle(
    points: Floats, forms: Floats, stride: int, start: int, stop: int, model: QuadraticModel, row: Floats, out: Floats
) -> None:
    """`points` and `forms` are flattened, with rows of length `stride`. `row` is a workspace of (2, packets, WIDTH)."""
    product_count = len(model.axis_pairs)
    for site in range(start, stop):
        packet_count = site // WIDTH + 1
        for packet in range(packet_count):
            store(row, (0, packet), 0.0)
        for component in range(len(model.families)):
            for packet in range(packet_count):
                store(row, (1, packet), 0.0)
            for product in range(product_count):
                a, b = int(model.axis_pairs[product, 0]) * stride, int(model.axis_pairs[product, 1]) * stride
                first, second, coefficient = points[a + site], points[b + site], model.coefficients[component, product]
                for packet in range(packet_count):
                    lag = (load_flat(points, a + packet * WIDTH) - first) * coefficient
                    squared = load(row, (1, packet)) + lag * (load_flat(points, b + packet * WIDTH) - second)
                    store(row, (1, packet), squared)
            family, shape = int(model.families[component]), model.shapes[component]
            sill = model.coefficients[component, product_count]
            for packet in range(packet_count):
                correlation = correlate_with_slope(load(row, (1, packet)), family, shape)[0]
                store(row, (0, packet), load(row, (0, packet)) + correlation * sill)
        last = packet_count - 1
        store(row, (0, last), where(get_lane_indices() < site % WIDTH, load(row, (0, last)), 0.0))
        for right in range(len(out)):
            total = splat(0.0)
            for packet in range(packet_count):
                total += load(row, (0, packet)) * load_flat(forms, right * stride + packet * WIDTH)
            for left in range(len(out)):
                store(out, (left, right), load(out, (left, right)) + total * forms[left * stride + site])


def compute_form_covariance(points: Floats, nugget_factors: Floats, forms: Floats, model: QuadraticModel) -> Floats:
    """Return ``forms @ covariance_matrix @ forms.T`` for `points` of shape (axes, sites)."""
    site_count = points.shape[1]
    stride, sums = site_count + WIDTH, np.zeros((len(forms), len(forms), WIDTH))
    flat_points, flat_forms = (
        as_readonly_floats(np.pad(array, ((0, 0), (0, WIDTH))).ravel()) for array in (points, forms)
    )
    row, batch_size = allocate_aligned(2, stride // WIDTH, WIDTH), max(_PAIRS_PER_CALL // stride, 1)
    for start in range(0, site_count if len(model.families) else 0, batch_size):
        stop = min(start + batch_size, site_count)
        _sum_lower_triangle(flat_points, flat_forms, stride, start, stop, model.convert_to_readonly(), row, sums)
    lower = sums.sum(axis=-1)
    return lower + lower.T + (forms * (model.coefficients[:, -1].sum() + model.nugget * nugget_factors)) @ forms.T
