import pyarrow as pa
import pytest

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.ids import normalize_id, normalize_ids, normalize_vocabulary, resolve_ids

CHANGED = {"u1 ": "u1", "\u00a0u1\t": "u1", "17.0": "17", " -3.00": "-3", "5.000000": "5"}
CHANGED |= {"1.011E+03": "1011", "4e+00": "4", "０１７": "017"}
UNCHANGED = ["1e+05", "1.23457E+11", "007", "007.0", "1.10", "1.000", "v1.0", "Big Game ", "1e3"]


@pytest.mark.parametrize(("text", "expected"), [*CHANGED.items(), *((t, t) for t in UNCHANGED)])
def test_scalar_and_array_normalization_agree(text, expected):
    assert normalize_id(text) == expected
    assert normalize_ids(pa.array(["a", text])).to_pylist() == ["a", expected]


def test_ids_resolve_to_vocabulary_spelling():
    vocabulary = Vocabulary(pa.array(["1003.0", "7", "A B", "A B ", "C D ", "x "]))
    typed = ["1003", "7.0", "A B ", " A B", "C D", "x", "9.0"]
    assert resolve_ids(typed, vocabulary) == ["1003.0", "7", "A B ", "A B", "C D ", "x ", "9"]


def test_round_integer_in_exponent_form_merges_only_with_its_twin():
    encoded = Vocabulary.encode(pa.array(["1e+05", "100000", "1.2e+06"]))
    vocabulary, indices = normalize_vocabulary(*encoded)
    assert vocabulary.ids.take(indices).to_pylist() == ["100000", "100000", "1.2e+06"]
    assert resolve_ids(["1e+05", "1200000"], vocabulary) == ["100000", "1.2e+06"]
