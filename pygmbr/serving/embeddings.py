"""A model's user or item vectors as a table, for a vector index."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa

from pygmbr.errors import PygmbrError
from pygmbr.models.base import Model
from pygmbr.options import check_value
from pygmbr.serving.artifact import ModelArtifact

NodeType = Literal["item", "user"]

_BATCH_ROW_COUNT = 1 << 16


def iter_embedding_tables(artifact: ModelArtifact, node_type: NodeType) -> Iterator[pa.Table]:
    """Return tables with the columns `node_type` and `embedding`, one row per trained id."""
    check_value("node_type", node_type, NodeType)
    model, encoding = artifact.ranker.model, artifact.ranker.encoding
    # A user vector is useful only if its inner product with an item vector is the score.
    if node_type == "user" and type(model).score is not Model.score:
        raise PygmbrError(
            f"{model.name} has no user embeddings: its score is not an inner product. "
            "Use a model such as lightgcn or bcipm."
        )
    vectors = encoding.get(node_type, encoding.get("embeddings"))
    if vectors is None or vectors.dim() != 2:
        raise PygmbrError(
            f"{model.name} has no item embeddings. Use find_similar_items, or a model such as "
            "lightgcn or funnel."
        )
    if node_type == "item":
        # Funnel's matrix has a last row for unknown items.
        vectors = vectors[: artifact.catalog.trained_count]
    ids = (artifact.items if node_type == "item" else artifact.users).ids[: len(vectors)]
    return (
        _create_table(node_type, ids[start : start + len(block)], block.float().cpu().numpy())
        for start, block in zip(
            range(0, len(ids), _BATCH_ROW_COUNT), vectors.split(_BATCH_ROW_COUNT), strict=True
        )
    )


def _create_table(node_type: str, ids: pa.Array, vectors: np.ndarray) -> pa.Table:
    embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.table({node_type: ids.cast(pa.string()), "embedding": embeddings})
