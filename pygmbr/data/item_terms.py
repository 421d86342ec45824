"""Item attributes as sparse TF-IDF vectors of categories, title words and quantile bins."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from pygmbr.data.item_features import is_categorical
from pygmbr.data.items import EncodedColumn, ItemAttributes

# Two resolutions, so that close values still match when a bin's boundary separates them.
_QUANTILE_BIN_COUNTS = (3, 10)


def compute_term_vectors(attributes: ItemAttributes) -> sparse.csr_array:
    """Return one row per item: a unit vector, or empty if the item shares no term with another."""
    blocks = []
    for name in attributes.table.column_names:
        terms = sparse.hstack(list(_iter_term_matrices(attributes, name)), format="csr")
        blocks.append(_weight_terms(terms))
    vectors = sparse.hstack(blocks, format="csr", dtype=np.float32)
    norms = np.sqrt(vectors.power(2).sum(1))
    vectors.data /= norms.repeat(np.diff(vectors.indptr))
    return vectors


def _iter_term_matrices(attributes: ItemAttributes, name: str) -> Iterator[sparse.csr_array]:
    """Yield binary (item, term) matrices of one column."""
    column, item_count = attributes.encode_column(name), len(attributes)
    if not is_categorical(name, column):
        values = column.values.to_numpy()[column.codes]
        ranks = np.searchsorted(np.sort(values), values)
        for bin_count in _QUANTILE_BIN_COUNTS:
            yield _create_matrix(column.rows, ranks * bin_count // max(len(ranks), 1), item_count)
        return
    matrix = _create_matrix(column.rows, column.codes, item_count)
    yield matrix @ _split_words(column) if _is_free_text(column) else matrix


def _is_free_text(column: EncodedColumn) -> bool:
    return column.values.type == pa.large_string() and 2 * len(column.values) > len(column.rows)


def _split_words(column: EncodedColumn) -> sparse.csr_array:
    """Return the binary (distinct value, word) matrix."""
    parts = pc.split_pattern_regex(pc.utf8_lower(column.values), r"[^\pL\pN]+")
    words, values = parts.flatten(), pc.list_parent_indices(parts)
    is_word = pc.not_equal(words, "")
    codes = pc.dictionary_encode(words.filter(is_word)).indices.to_numpy()
    return _create_matrix(values.filter(is_word).to_numpy(), codes, len(parts))


def _create_matrix(
    rows: NDArray[np.integer], columns: NDArray[np.integer], row_count: int
) -> sparse.csr_array:
    shape = row_count, columns.max(initial=0) + 1
    return sparse.csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape=shape)


def _weight_terms(terms: sparse.csr_array) -> sparse.csr_array:
    """Weight by IDF over the number of a cell's terms, so that a long text counts as one value."""
    # A term of one item matches no other.
    counts = np.bincount(terms.indices, minlength=terms.shape[1])
    terms, counts = terms[:, counts > 1], counts[counts > 1]
    lengths = np.diff(terms.indptr)
    weights = np.log((terms.shape[0] + 1) / counts[terms.indices]) / lengths.repeat(lengths)
    return sparse.csr_array((np.sqrt(weights), terms.indices, terms.indptr), shape=terms.shape)
