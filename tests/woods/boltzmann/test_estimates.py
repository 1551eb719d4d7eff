"""Annealed importance sampling, and imputation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit, softmax
from woods.reference import MIXED, Enumerated, all_rows, random_model, random_rows, shaped_model

from treecore.woods import EstimatedLikelihoodWarning
from treecore.woods.boltzmann import _annealing, _partition
from treecore.woods.boltzmann._parameters import Parameters, Progress

UNITS = pytest.mark.parametrize("units", ["binary", "signed"])


@UNITS
def test_ais_is_exact_when_the_model_is_its_base(simd, units):
    model = shaped_model(MIXED, units, 30, 0.0)
    model.intercept_visible_[:] = Progress.of(model, Parameters.of(model)).base_logits
    estimate = model.estimate_log_partition(n_chains=5, n_steps=7)
    assert_allclose(estimate, (model.log_partition(), 0, 5), atol=1e-12)


@UNITS
def test_ais_is_within_its_error_of_the_exact_value(simd, units):
    model = shaped_model(MIXED, units, 30, 0.5)
    value, error, n_effective = model.estimate_log_partition(n_chains=100, n_steps=300)
    assert abs(value - model.log_partition()) < 4 * error < 0.3
    assert 50 < n_effective < 100


def test_the_error_of_ais_is_the_spread_of_its_estimates():
    model = random_model(2, 2, 20, 0.5)
    runs = np.array([model.estimate_log_partition(n_steps=50, random_state=s) for s in range(60)])
    assert 0.7 < runs[:, 0].std() / runs[:, 1].mean() < 1.4


def sharp_mixture():
    """Eight clusters of equal mass, one so far from the others that few chains find it."""
    model = shaped_model([8], "binary", 30, 0.0)
    patterns = random_rows(8, 30, 0.1)
    patterns[0, :12] = 1
    logits = logit(0.001 + 0.998 * patterns)
    normalisers = np.logaddexp(0, logits).sum(axis=1)
    model.components_[:] = logits[:-1] - logits[-1]
    model.intercept_hidden_[:] = normalisers[-1] - normalisers[:-1]
    model.intercept_visible_[:] = logits[-1]
    model._feature_means, model._n_rows_seen = patterns.mean(axis=0), 1000
    return model


@pytest.mark.slow
def test_the_error_of_ais_covers_a_mode_that_few_chains_find():
    model = sharp_mixture()
    runs = [
        model.estimate_log_partition(n_chains=64, n_steps=1000, random_state=s) for s in range(20)
    ]
    values, errors, _ = np.transpose(runs)
    assert (np.abs(values - model.log_partition()) > 2 * errors).sum() <= 2
    assert np.median(errors) < 0.2


@pytest.mark.parametrize("spread", [0.1, 1.0, 3.0, 10.0])
def test_the_error_of_ais_covers_log_normal_weights_of_any_spread(spread):
    draws = np.random.default_rng(0).normal(-(spread**2) / 2, spread, (100, 64))
    values, errors, _ = np.transpose([_annealing.combine([run]) for run in draws])
    assert (np.abs(values) > 2 * errors).mean() <= 0.1
    assert np.median(errors) < 2 * np.sqrt(np.mean(values**2))


def test_runs_of_ais_that_disagree_widen_the_error_and_hopeless_ones_do_not():
    main, other = np.random.default_rng(0).normal(0, 0.1, (2, 100))
    alone = _annealing.combine([main])
    assert _annealing.combine([main, other + 1]).standard_error > 0.4
    assert_allclose(_annealing.combine([main, 100 * other - 50]), alone)


@pytest.mark.slow
def test_beyond_the_limit_likelihoods_are_labelled_estimates(monkeypatch):
    monkeypatch.setattr(_annealing, "_DEFAULT_WORK", 0)
    model, X = random_model(9, 2, 27, 0.2), random_rows(3, 27)
    with pytest.warns(EstimatedLikelihoodWarning, match=r"estimate.*standard error.*2\^27 hidden"):
        scores = model.score_samples(X)
    monkeypatch.setattr(_partition, "MOST_STATE_BITS", 27)
    log_z = _partition.sum_hidden_states(Parameters.of(model), None, False)
    assert_allclose(scores, -model.free_energy(X) - log_z, atol=0.05)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, X: model.sample(method="exact"),
        lambda model, X: model.impute(X, method="exact"),
        lambda model, X: model.set_params(method="exact").fit(X),
    ],
)
def test_exact_work_beyond_the_limit_is_refused_with_a_remedy(call):
    with pytest.raises(ValueError, match=r"2\^27 hidden states.*use method="):
        call(random_model(9, 2, 5), random_rows(3, 5))


def with_gaps(n_rows, n_features):
    X = random_rows(n_rows, n_features)
    X[np.random.default_rng(1).random(X.shape) < 0.4] = np.nan
    X[0], X[1] = np.nan, 1
    return X


def conditional_means(model, X, units):
    rows = all_rows(X.shape[1])
    agrees = ((X[:, None] == rows) | np.isnan(X[:, None])).all(axis=2)
    energies = Enumerated(model.topology, units).free_energy(model, rows)
    return softmax(np.where(agrees, -energies, -np.inf), axis=1) @ rows


@UNITS
@pytest.mark.parametrize("scale", [0.5, 5.0, 500.0])
def test_exact_imputation_is_the_conditional_mean(simd, units, scale):
    topology = [*MIXED, 4, 3]
    model, X = shaped_model(topology, units, 7, scale), with_gaps(21, 7)
    assert_allclose(model.impute(X), conditional_means(model, X, units), atol=1e-13 * (9 + scale))
    assert np.isnan(X[0]).all()


@UNITS
def test_gibbs_imputation_approaches_the_conditional_mean(simd, units):
    model, X = shaped_model(MIXED, units, 7, 0.5), with_gaps(21, 7)
    filled = model.impute(X, method="gibbs", n_steps=10_000)
    assert_allclose(filled, conditional_means(model, X, units), atol=0.025)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])


def test_imputation_takes_frames_sparse_rows_and_thresholds():
    X = with_gaps(9, 4)
    model = random_model(2, 1, 4)
    expected = model.impute(X)
    assert_array_equal(model.impute(pd.DataFrame(X).astype("Int8")), expected)
    assert_array_equal(model.impute(sparse.csr_array(X)), expected)
    with pytest.raises(ValueError, match="binarize"):
        model.impute(16 * X)
    assert_array_equal(model.set_params(binarize=7).impute(16 * X), expected)


def test_threads_do_not_change_a_byte():
    model, X = random_model(4, 3, 30, 0.5), with_gaps(40, 30)

    def results(n_jobs):
        model.set_params(n_jobs=n_jobs)
        arrays = [
            model.impute(X),
            model.impute(X, method="gibbs"),
            model.sample(999, random_state=0),
        ]
        return [array.tobytes() for array in arrays], model.estimate_log_partition(n_steps=100)

    assert results(1) == results(2) == results(3)
