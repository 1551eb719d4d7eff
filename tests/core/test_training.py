import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treecore._core.training import Report, hold_out, hold_out_by_class, train


def run(losses, patience, **options):
    taken = []

    def steps():
        for loss in losses:
            taken.append(loss)
            yield Report({"step": len(taken)}, loss)

    return train(steps(), lambda: len(taken), patience, **options)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=12), st.sampled_from([1, 2, 4, math.inf]))
def test_it_stops_at_the_first_stall_and_keeps_the_first_best(losses, patience):
    lengths = range(1, len(losses) + 1)
    end = next((n for n in lengths if n - 1 - np.argmin(losses[:n]) >= patience), len(losses))
    trained = run(losses, patience)
    assert trained.state == trained.n_steps == np.argmin(losses[:end]) + 1
    assert trained.history["step"].tolist() == list(range(1, end + 1))


def test_without_held_out_rows_the_last_state_is_kept():
    assert run([None] * 5, 1)[:2] == (5, 5)
    assert run([], 1) == (0, 0, {})


def test_a_loss_that_is_no_number_is_never_the_best_of_several():
    assert run([math.nan, 3, math.nan], 5).state == 2


def test_training_can_outlast_its_patience():
    assert run([1, 2, 2, 0], 1, goes_on=lambda: True).state == 4


def test_rows_are_held_out_once_and_some_are_left():
    kept, held = hold_out(10, 0.25, np.random.default_rng(0))
    assert len(held) == 3 and sorted([*kept, *held]) == list(range(10))
    with pytest.raises(ValueError, match="no row to train on"):
        hold_out(2, 0.6, np.random.default_rng(0))


@given(st.lists(st.integers(0, 6), min_size=8, max_size=60), st.sampled_from([0.01, 0.25, 0.99]))
def test_each_class_gives_its_share_and_keeps_a_row(labels, fraction):
    codes = np.array(labels)
    kept, held = hold_out_by_class(codes, fraction, np.random.default_rng(0))
    assert sorted([*kept, *held]) == list(range(len(codes)))
    for code in set(labels):
        size = labels.count(code)
        assert (codes[held] == code).sum() == min(math.ceil(fraction * size), size - 1)


@pytest.mark.parametrize(("codes", "fraction"), [([0, 1, 2], 0.5), ([0, 0, 1, 1], 1.0)])
def test_a_share_that_no_class_can_give_is_refused(codes, fraction):
    with pytest.raises(ValueError, match="validation_fraction"):
        hold_out_by_class(np.array(codes), fraction, np.random.default_rng(0))
