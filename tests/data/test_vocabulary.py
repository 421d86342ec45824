import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from pygmbr.data.vocabulary import Vocabulary

id_lists = st.lists(st.text("abc", max_size=2), unique=True)


@given(id_lists, id_lists)
def test_mapping_and_extension_match_list_search(first, second):
    vocabulary, other = (Vocabulary(pa.array(ids, pa.large_string())) for ids in (first, second))
    assert vocabulary.map_indices(other).tolist() == [
        first.index(text) if text in first else -1 for text in second
    ]
    extended, indices = vocabulary.extend_ids(other)
    assert extended.ids.to_pylist() == list(dict.fromkeys(first + second))
    assert extended.ids.take(indices).to_pylist() == second
