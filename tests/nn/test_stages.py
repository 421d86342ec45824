import pytest

from pygmbr.errors import PygmbrError
from pygmbr.nn.stages import expand_per_stage
from tests.graphs import GRAPHS


@pytest.mark.parametrize(
    ("shape", "values", "expected"),
    [
        ("three behaviors", 2, [2, 2, 2]),
        ("one behavior", [1, 2, 3], [3]),
        ("two behaviors", [1, 2, 3], [1, 3]),
        ("four behaviors", [1, 2, 3], [1, 2, 2, 3]),
        ("four behaviors", [1, 2, 3, 4], [1, 2, 3, 4]),
        ("two targets", [1, 2, 3], [1, 2, 3]),
    ],
)
def test_expands_to_one_value_per_stage(shape, values, expected):
    assert expand_per_stage("layers", values, GRAPHS[shape]) == expected


def test_wrong_length_raises_with_stage_names():
    with pytest.raises(PygmbrError, match=r"layers has 2 entries.*view, collect, cart\+buy"):
        expand_per_stage("layers", [1, 2], GRAPHS["two targets"])
