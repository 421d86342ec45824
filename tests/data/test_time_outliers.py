import numpy as np
import pytest

from pygmbr.data.time_outliers import find_outlier_times


def parse_times(*dates):
    return np.array(dates, "M8[us]").astype(np.int64)


def create_log(start, end):
    return np.linspace(*parse_times(start, end), 1000).astype(np.int64)


SPRING = create_log("2025-03-01", "2025-05-01")


@pytest.mark.parametrize(
    ("bulk", "extra", "is_outlier"),
    [
        (SPRING, ["2037-01-01"], True),
        (SPRING, ["2026-04-01", "2026-04-02"], True),
        (SPRING, ["1970-01-01"] * 300, True),
        (SPRING, ["2099-12-31"] * 300, True),
        (SPRING, ["2000-01-01"], True),
        (SPRING, ["2025-07-01", "2025-11-01", "2026-03-01"], False),
        (SPRING, ["2019-01-01", "2023-01-01"], False),
        (SPRING, create_log("2027-01-01", "2027-02-01"), False),
        (create_log("1996-01-01", "2024-01-01"), ["2037-01-01"], True),
        (create_log("1975-01-01", "2024-01-01"), ["2025-06-01"], False),
        (parse_times("2019-01-01", "2020-01-01"), ["2023-01-01"], False),
    ],
)
def test_only_isolated_times_are_outliers(bulk, extra, is_outlier):
    mask = find_outlier_times(np.concatenate([parse_times(*np.array(extra, "M8[us]")), bulk]))
    assert mask.tolist() == [is_outlier] * len(extra) + [False] * len(bulk)


@pytest.mark.parametrize(
    ("dates", "is_outlier"),
    [
        (["2025-05-02"], False),
        (["2025-03-05"], False),
        (["2026-06-01"] * 5, False),
        (["2137-01-01"], True),
        (["2137-01-01"] * 5, True),
        (["1970-01-01"] * 5, True),
    ],
)
def test_new_times_are_compared_with_reference_range(dates, is_outlier):
    mask = find_outlier_times(parse_times(*dates), (SPRING[0], SPRING[-1]))
    assert mask.tolist() == [is_outlier] * len(dates)


def test_ordinals_have_no_gap_rule():
    assert not find_outlier_times(np.append(np.arange(500), 10**8) * 10**6).any()
