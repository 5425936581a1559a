"""`transform="auto"`: the link under which a subsample of an amount is most likely."""

import numpy as np

from xned.chunked.reduce import compute_together
from xned.covariance.anisotropy import Plane
from xned.covariance.likelihood import fit_covariance
from xned.covariance.replicates import Replicate
from xned.covariance.transforms import LOG, SQRT, Link
from xned.covariance.vecchia import build_terms, evaluate_likelihood
from xned.engine.compiling import Floats
from xned.engine.metric import Metric
from xned.engine.table import Table, hash_rows
from xned.fits.amounts import ValueProbe, classify_metadata
from xned.labelled.scales import build_default_metric

_TERM_COUNT = 1500  # a transform that matters changes the log-likelihood of this many terms by hundreds
_MAX_ROW_COUNT = 20_000  # bounds the time for sorting the sites
_MIN_GAIN = 2.0  # in log-likelihood, since untransformed values are simpler to interpret
_MIN_DISTINCT_VALUE_COUNT = 8  # fewer cannot tell the transforms apart


def _restore_values(replicate: Replicate) -> Floats:
    coefficients = np.linalg.lstsq(replicate.basis, replicate.offsets)[0]
    return coefficients @ replicate.columns[:-1] + replicate.scale * replicate.columns[-1]


def _compute_log_likelihood(
    table: Table, metric: Metric, plane: Plane | None, link: Link | None
) -> tuple[float, float]:
    """Return the log-likelihood of the amounts under `link`, and the factor by which heavy tails inflate its gains."""
    amounts = table.values[0]
    table = table._replace(values=(amounts if link is None else link.compute_latent(amounts),))
    result = fit_covariance(table, metric, plane=plane, anisotropy=False, max_structure_count=1, term_count=_TERM_COUNT)
    if not result.replicates:  # the mean reproduces the values
        return np.inf, 1.0
    candidate, replicates = result.structure.candidate, result.replicates
    terms = build_terms(replicates, result.structure.search, candidate.domain.projection, _TERM_COUNT)
    log_likelihood = evaluate_likelihood(terms, candidate.build_quadratic_model()).log_likelihood
    log_likelihood -= float(terms.degrees_of_freedom @ np.log([replicate.scale for replicate in replicates]))
    if link is not None:
        latent = np.concatenate([_restore_values(replicate) for replicate in replicates])[terms.rows[:, -1]]
        # A zero stands for the amounts below the least positive one. The root has their mean slope at a quarter of it.
        term_amounts = np.maximum(link.compute_mean(latent, 0 * latent), amounts[amounts > 0].min() / 4)
        log_likelihood += terms.degrees_of_freedom.sum() * link.compute_log_jacobian(term_amounts).mean()
    return float(log_likelihood), result.dispersion


def select_link(probe: ValueProbe) -> Link | None:
    """Return the best link, or None for the values themselves. Lazy data are computed."""
    observations, table = probe.observations, probe.subsample
    minimum = observations.table.values[0].where(observations.table.compute_valid_mask()).fillna(np.inf).min().data
    metric, minimum = compute_together(build_default_metric(observations), minimum)
    if (row_count := table.shape[-1]) > _MAX_ROW_COUNT:
        row_hashes = hash_rows([column[0, 0] for column in table.coordinates])
        table = table.take_rows(
            np.argpartition(np.broadcast_to(row_hashes, row_count), _MAX_ROW_COUNT)[:_MAX_ROW_COUNT]
        )
    amounts = table.values[0]
    if minimum < 0:
        return None
    if len(positive_amounts := np.unique(amounts[amounts > 0])) < _MIN_DISTINCT_VALUE_COUNT:
        is_indicator = positive_amounts.tolist() == [1.0]
        is_nearly_dry = minimum == 0 and not is_indicator and classify_metadata(observations.data, observations.unit)
        return SQRT if is_nearly_dry else None
    table = table._replace(values=(amounts / np.nanmean(amounts),))
    best_link, (best_score, _) = None, _compute_log_likelihood(table, metric, observations.space.plane, None)
    for link in (SQRT, LOG) if minimum > 0 else (SQRT,):
        score, dispersion = _compute_log_likelihood(table, metric, observations.space.plane, link)
        if score <= best_score + _MIN_GAIN * dispersion * (best_link is None):
            continue
        best_link, best_score = link, score
    return best_link
