"""Arrow tables of recommendations, from the indices that a `Ranker` returns."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.queries import SessionResult

COLUMNS = ("user", "item", "rank", "score", "source")
EXPLANATION_COLUMNS = ("behaviors", "via")
SIMILAR_ITEM_COLUMNS = ("query_item", "item", "rank", "score")

_SOURCES = pa.array(["popular", "model"])
_EXPLANATION_BATCH_SIZE = 4096


def create_top_k_table(
    user_ids: pa.Array, item_vocabulary: Vocabulary, items: Tensor, scores: Tensor
) -> pa.Table:
    """Convert the result of `Ranker.rank_items` to rows of user, item, rank and score."""
    row, column = np.nonzero(items.numpy() >= 0)
    return pa.table(
        {
            "user": user_ids.take(row).cast(pa.string()),
            "item": item_vocabulary.ids.take(items.numpy()[row, column]).cast(pa.string()),
            "rank": (column + 1).astype(np.int32),
            "score": scores.numpy()[row, column],
        }
    )


def create_session_table(result: SessionResult, user: str | None) -> pa.Table:
    """Return the rows that `Recommender.recommend` has for one user."""
    row_count = len(result.items)
    columns = {
        "user": pa.array([user] * row_count, pa.string()),
        "item": pa.array(result.items, pa.string()),
        "rank": pa.array(range(1, row_count + 1), pa.int32()),
        "score": pa.array(result.scores, pa.float32()),
        "source": pa.array([result.source] * row_count, pa.string()),
    }
    if result.via is not None:
        for name in EXPLANATION_COLUMNS:
            columns[name] = pa.array(getattr(result, name), pa.list_(pa.string()))
    return pa.table(columns)


def append_provenance(
    table: pa.Table, artifact: ModelArtifact, users: Tensor, items: Tensor, explain: bool
) -> pa.Table:
    """Append `source` and, with `explain`, `EXPLANATION_COLUMNS` to the table of these lists."""
    row_user = users.numpy().repeat((items.numpy() >= 0).sum(1))
    is_known = (row_user >= 0) & (row_user < artifact.ranker.known_user_count)
    table = table.append_column("source", _SOURCES.take(is_known.view(np.int8)))
    if not explain:
        return table
    has_behavior, via = explain_pairs(artifact, torch.from_numpy(row_user), items[items >= 0])
    behavior_names = pa.array(artifact.behaviors).take(has_behavior.nonzero()[1])
    table = table.append_column("behaviors", _create_list_array(has_behavior, behavior_names))
    via_ids = artifact.items.ids.take(via[via >= 0])
    return table.append_column("via", _create_list_array(via >= 0, via_ids))


@torch.no_grad()
def explain_pairs(
    artifact: ModelArtifact, users: Tensor, items: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields of `Explanation` for each pair; they are empty for an unknown user."""
    ranker = artifact.ranker
    has_behavior = np.zeros((len(users), len(artifact.behaviors)), dtype=bool)
    via = np.full((len(users), 3), -1)
    known_rows = np.flatnonzero((users >= 0) & (users < ranker.known_user_count))
    for start in range(0, len(known_rows), _EXPLANATION_BATCH_SIZE):
        rows = known_rows[start : start + _EXPLANATION_BATCH_SIZE]
        pairs = (indices[torch.from_numpy(rows)].to(ranker.device) for indices in (users, items))
        explanation = ranker.model.explain(ranker.encoding, *pairs)
        has_behavior[rows] = explanation.behaviors.cpu().numpy()
        via[rows] = explanation.via.cpu().numpy()
    return has_behavior, via


def _create_list_array(is_present: np.ndarray, values: pa.Array) -> pa.Array:
    offsets = np.concatenate([[0], is_present.sum(1).cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values.cast(pa.string()))
