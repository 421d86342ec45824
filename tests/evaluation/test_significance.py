import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pygmbr.errors import PygmbrError
from pygmbr.evaluation.significance import compute_lift_interval, compute_paired_interval


def create_table(values, order=None):
    table = pa.table({"user": [f"u{n}" for n in range(len(values))], "m": values})
    return table if order is None else table.take(order)


@given(st.integers(0, 99), st.integers(2, 30), st.integers(1, 3), st.integers(1, 20))
def test_interval_matches_paired_t_test_in_any_row_order(seed, users, seeds, count):
    rng = np.random.default_rng(seed)
    first, second = rng.random((seeds, users)), rng.random((2, users))
    tables = (
        [create_table(row, rng.permutation(users)) for row in side] for side in (first, second)
    )
    interval = compute_paired_interval(*tables, "m", count)
    expected = stats.ttest_rel(first.mean(0), second.mean(0)).confidence_interval(1 - 0.05 / count)
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))
    assert interval.mean == pytest.approx(first.mean() - second.mean())


def test_equal_models_or_single_user_are_not_significant():
    same = [create_table([0.0, 1.0, 0.5])]
    assert not compute_paired_interval(same, same, "m").excludes_zero
    assert not compute_paired_interval(
        [create_table([1.0])], [create_table([0.0])], "m"
    ).excludes_zero


def test_different_users_raise():
    with pytest.raises(PygmbrError, match="different users"):
        compute_paired_interval(
            [create_table([0.0, 1.0, 1.0], [0, 1])], [create_table([0.0] * 3, [0, 2])], "m"
        )


def test_lift_bounds_are_the_ratios_that_a_paired_test_just_rejects():
    rng = np.random.default_rng(0)
    baseline = rng.random(50)
    model = baseline + rng.normal(0.1, 0.2, 50)
    first, second, zeros = (
        [pa.table({"user": list(map(str, range(50))), "hr@10": values})]
        for values in (model, baseline, np.zeros(50))
    )
    lift = compute_lift_interval(first, second, "hr@10", confidence=0.9)
    assert lift.mean == pytest.approx(model.mean() / baseline.mean() - 1)
    assert lift.low < lift.mean < lift.high
    for bound in (lift.low, lift.high):
        assert stats.ttest_rel(model, (1 + bound) * baseline).pvalue == pytest.approx(0.1)
    assert compute_lift_interval(first, zeros, "hr@10") is None
