"""Nearly efficient regression coefficients whose covariance is exact under a given model.

Vecchia's precision matrix overstates the information about a mean where neighbors screen poorly, as under a large
nugget or in a panel. It therefore supplies only linear forms of the data. Generalized least squares is applied to
those and to the forms of ordinary least squares, with their exact covariance.
"""

import numpy as np

from xned.covariance.replicates import Replicate
from xned.covariance.vecchia import NeighborSearch, build_terms
from xned.engine.compiling import Floats
from xned.engine.likelihood.innovations import QuadraticModel, compute_innovations
from xned.engine.likelihood.linear_forms import compute_form_covariance

_MIN_SINGULAR_VALUE = 1e-7  # of normalized linear forms; smaller ones are redundant


class LeastSquaresProblem:
    """The regression on the first `max_site_count` sites of a replicate. The time is quadratic in that count."""

    def __init__(self, replicate: Replicate, search: NeighborSearch, projection: Floats, max_site_count: int) -> None:
        points, columns, weights = (array[..., :max_site_count] for array in replicate[:3])
        self.replicate = replicate._replace(points=points, columns=columns, weights=weights)
        self.points = projection @ (points - points[:, :1])
        self.terms = build_terms([self.replicate], search, projection, max_site_count)

    def _build_linear_forms(self, model: QuadraticModel) -> Floats:
        """Return orthonormal rows that span the regressors and their products with the approximate precision."""
        innovations, rows = compute_innovations(self.terms.blocks, model, with_weights=True), self.terms.rows.T
        term_count, site_count = rows.shape[1], self.replicate.site_count
        products = [
            np.bincount(rows.ravel() + 1, (innovations.weights * errors)[:, :term_count].ravel(), site_count + 1)[1:]
            for errors in innovations.errors[:-1]
        ]
        forms = np.vstack([*products, self.replicate.columns[:-1]])
        norms = np.linalg.norm(forms, axis=1, keepdims=True)
        _, singular_values, basis = np.linalg.svd(forms / np.where(norms > 0, norms, 1), full_matrices=False)
        return basis[singular_values > _MIN_SINGULAR_VALUE]

    def estimate_coefficients(self, model: QuadraticModel, variance: float) -> tuple[Floats, Floats]:
        """Return the intercept and slopes, and their covariance under `variance` times `model`."""
        replicate, forms = self.replicate, self._build_linear_forms(model)
        reduced = forms @ replicate.columns.T
        form_covariance = compute_form_covariance(self.points, 1 / replicate.weights, forms, model)
        products = reduced[:, :-1].T @ np.linalg.solve(form_covariance, reduced)
        covariance = np.linalg.pinv(products[:, :-1], hermitian=True)
        coefficients = replicate.offsets + replicate.scale * replicate.basis @ covariance @ products[:, -1]
        return coefficients, variance * replicate.basis @ covariance @ replicate.basis.T
