import torch
from hypothesis import given
from hypothesis import strategies as st

from pygmbr.ops.interaction_matrix import InteractionMatrix

pair_sets = st.sets(st.tuples(st.integers(0, 4), st.integers(0, 6)))


def create_matrix(pairs):
    return InteractionMatrix.from_indices(
        *torch.tensor([*pairs] * 2, dtype=torch.long).view(-1, 2).T, 5, 7
    )


def to_pair_list(user, item):
    return list(zip(user.tolist(), item.tolist(), strict=True))


@given(pair_sets, pair_sets)
def test_set_operations_match_python_sets(left, right):
    a, b = create_matrix(left), create_matrix(right)
    for result, expected in ((a | b, left | right), (a & b, left & right), (a - b, left - right)):
        assert to_pair_list(result.user, result.item) == sorted(expected)
    users = [3, 0, 3]
    expected = [(row, i) for row, user in enumerate(users) for u, i in sorted(left) if u == user]
    assert to_pair_list(*a.get_user_rows(torch.tensor(users))) == expected
