import numpy as np
import pytest

from pygmbr.ops.arrays import (
    argsort_keys,
    decode_rank_keys,
    encode_rank_keys,
    find_keys,
    find_unique_pairs,
)


@pytest.mark.parametrize("length", [0, 5, 4095, 4096])
@pytest.mark.parametrize("scale", [1, 1 << 44, 1 << 45, 1 << 56])
def test_sorting_matches_numpy(length, scale):
    keys = np.random.default_rng(0).integers(-64, 64, length) * scale
    np.testing.assert_equal(argsort_keys(keys), keys.argsort(stable=True))


@pytest.mark.parametrize("length", [0, 5, 4096])
@pytest.mark.parametrize("item_scale", [1, 1 << 20])
def test_unique_pairs_match_numpy(length, item_scale):
    pairs = np.random.default_rng(0).integers(60, size=(2, length)) * [[1], [item_scale]]
    (row, item), inverse = np.unique(pairs, axis=1, return_inverse=True)
    np.testing.assert_equal(find_unique_pairs(*pairs), (row, item, inverse))


@pytest.mark.parametrize("sorted_keys", [[], [4], [1, 4, 7]])
def test_find_keys_matches_list_index(sorted_keys):
    expected = [sorted_keys.index(key) if key in sorted_keys else -1 for key in range(9)]
    assert find_keys(np.array(sorted_keys, int), np.arange(9)).tolist() == expected


def test_rank_keys_order_by_descending_score_and_item():
    values = np.array([-np.inf, -2.5, -1e-40, -0.0, 0.0, 1e-40, 3, np.inf], np.float32)
    scores = np.random.default_rng(0).choice(values, 100)
    expected = sorted(range(100), key=lambda item: (-scores[item], item))
    actual = decode_rank_keys(np.sort(encode_rank_keys(scores, np.arange(100))))
    np.testing.assert_equal(actual, (expected, scores[expected] + 0))
