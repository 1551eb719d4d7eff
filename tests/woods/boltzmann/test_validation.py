import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from woods.reference import random_rows

from treecore.woods import RestrictedBoltzmannForest

# Noise, so that training soon overfits.
TRAIN, HELD = random_rows(40, 30), random_rows(200, 30, seed=1)


def forest(**options):
    defaults = {"n_trees": 2, "depth": 2, "learning_rate": 0.02, "batch_size": 8, "random_state": 0}
    return RestrictedBoltzmannForest(**defaults | options)


def test_the_best_check_is_kept_and_the_history_is_the_true_likelihood():
    model = forest(n_epochs=1000, n_iter_no_change=5).fit(TRAIN, X_val=HELD)
    history = model.history_
    best = history["validation"].argmax()
    assert len(history["epoch"]) == best + 6
    assert model.best_epoch_ == history["epoch"][best]
    assert_allclose(model.score(HELD), history["validation"][best], rtol=1e-13)
    assert_allclose(model.score(TRAIN), history["train"][best], rtol=1e-13)
    assert not history["standard_error"].any()


def test_watching_does_not_change_the_training():
    options = {"n_epochs": 20, "rate_decay": "linear", "n_iter_no_change": None}
    watched = forest(**options).fit(TRAIN, X_val=TRAIN)
    plain = forest(**options).fit(TRAIN)
    assert (watched.best_epoch_, plain.best_epoch_, plain.history_) == (20, None, None)
    assert_array_equal(watched.components_, plain.components_)


def test_a_stall_brings_the_fall_of_the_rate_forward():
    options = {"n_epochs": 1000, "n_iter_no_change": 5}
    stopped, wound_down = (
        forest(rate_decay=decay, **options).fit(TRAIN, X_val=HELD).history_["epoch"]
        for decay in ("none", "linear")
    )
    assert len(wound_down) == len(stopped) + 5


def test_a_share_of_the_rows_can_be_held_out():
    model = forest(n_epochs=3, validation_fraction=0.25, n_iter_no_change=None).fit(TRAIN)
    assert model._n_rows_seen == 30 * model.best_epoch_
    with pytest.raises(ValueError, match="leaves no row"):
        forest(validation_fraction=1).fit(TRAIN)


def test_beyond_the_limit_the_history_has_an_error():
    model = forest(n_trees=9, n_epochs=2).fit(TRAIN, X_val=HELD)
    assert (model.history_["standard_error"] > 0).all()


@pytest.mark.parametrize(("held", "message"), [(HELD[:, 1:], "29 features"), (2 * HELD, "^X_val")])
def test_bad_validation_rows_are_explained(held, message):
    with pytest.raises(ValueError, match=message):
        forest().fit(TRAIN, X_val=held)


def test_one_bar_serves_all_checks(capsys):
    forest(n_epochs=10, verbose=True).fit(TRAIN, X_val=HELD)
    assert "400/400" in capsys.readouterr().err


def test_checks_cost_no_more_than_the_training():
    model = forest(n_trees=6, method="cd", gibbs_steps=1, n_epochs=50).fit(TRAIN, X_val=HELD)
    assert_array_equal(model.history_["epoch"], np.arange(5, 51, 5))
