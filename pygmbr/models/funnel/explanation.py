"""Attribution of a recommendation to items of the user's history."""

import numpy as np

from pygmbr.data.histories import UserHistories
from pygmbr.models.funnel.candidates import CandidateGenerator
from pygmbr.models.funnel.item_index import ItemIndex
from pygmbr.ops.arrays import Indices, Mask, find_keys

VIA_ITEM_COUNT = 3


def explain_items(
    generator: CandidateGenerator, index: ItemIndex, histories: UserHistories, items: Indices
) -> tuple[Mask, Indices]:
    """Return the fields of `Explanation`, for one item per history.

    A history item's contribution is its retrieval weight times the sum of its similarities in the
    item graphs and a tenth of the reranker's middle kernel. Negative feedback is never named.
    """
    history, embeddings = generator.encode_histories(index, histories), index.spectral.embeddings
    row, item_rows, pairs = np.arange(len(items)), index.get_rows(items), history.pairs
    pair_index, history_items = history.padded_index, history.padded_items
    cosine = np.matvec(embeddings[index.get_rows(history_items)], embeddings[item_rows])
    matrix = generator.build_history_adjacency(index, pairs, row, item_rows[:, None])
    similarity = np.bincount(matrix.index.col.numpy(), matrix.value.numpy(), len(pairs) + 1)
    contribution = similarity[pair_index] + 0.1 * np.maximum(cosine, 0) ** 4

    is_rejected = np.append(pairs.counts[:, generator.config.schema.is_negative].any(1), True)
    is_eligible = ~is_rejected[pair_index] & (history_items != items[:, None])
    contribution *= history.weight[pair_index] * is_eligible
    order = (-contribution).argsort(stable=True)[:, :VIA_ITEM_COUNT]
    via = np.full((len(items), VIA_ITEM_COUNT), -1)
    via[:, : order.shape[1]] = np.where(contribution > 0, history_items, -1)[row[:, None], order]
    # The last row is for the index -1 of an absent pair.
    has_behavior = np.pad(history.table.counts > 0, ((0, 1), (0, 0)))
    return has_behavior[find_keys(history.table.keys, row << 32 | items)], via
