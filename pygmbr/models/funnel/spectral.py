"""Item embeddings from the singular vectors of the interaction matrix."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from pygmbr.models.funnel.item_graphs import ItemGraph
from pygmbr.ops.arrays import Floats
from pygmbr.ops.backend import Backend
from pygmbr.ops.sparse import CSRIndex, SparseMatrix

# The singular vectors are grouped into frequency bands that end at these indices.
_BAND_ENDS = (8, 32, 128)
# Added to the degrees. Without it, every isolated cluster of a sparse log has singular value 1.
_DEGREE_OFFSET = 3


class SpectralEncoding(NamedTuple):
    """Matrices from the singular vectors `V`, each with a last row for unknown items."""

    sending: Floats
    """`D^-1/2 V`. With `D^1/2 V`, it forms a low-pass filter of a history."""
    degree: Floats
    """The diagonal of `D`, as a column."""
    band_norms: Floats
    """The diagonal of that filter, per frequency band."""
    band_masks: Floats
    """`(bands, rank)`, the one-hot assignment of singular vectors to bands."""
    embeddings: Floats
    """Unit vectors, smoothed over the nearest neighbors. They define the reranker's kernels."""
    topics: Floats
    """The embedding dimensions that the reranker reads."""


def compute_singular_vectors(pairs: sp.csr_array, rank: int, backend: Backend) -> Tensor:
    """Return the leading right singular vectors of the normalized matrix, by subspace iteration.

    Users with one item are dropped, because they relate no two items.
    """
    pairs, item_count = pairs[np.diff(pairs.indptr) > 1], pairs.shape[1]
    user_degree = np.diff(pairs.indptr)
    item_degree = np.bincount(pairs.indices, minlength=item_count)
    weight = ((user_degree + _DEGREE_OFFSET) ** -0.5).astype(np.float32).repeat(user_degree)
    weight *= ((item_degree + _DEGREE_OFFSET) ** -0.5).astype(np.float32)[pairs.indices]
    matrix = _convert_matrix(pairs, weight, backend)
    basis = torch.randn(item_count, min(rank + 16, item_count))
    for _ in range(3):
        for _ in range(2):
            basis = matrix.t.spmm(matrix.spmm(basis))
        basis = torch.linalg.qr(basis).Q
    projected = matrix.spmm(basis)
    eigenvalues, rotation = torch.linalg.eigh(projected.T @ projected)
    # Directions beyond the rank of the matrix are rounding noise.
    rotation = (rotation * (eigenvalues > 1e-4)).flip(1)[:, :rank]
    return basis @ rotation * torch.from_numpy(item_degree > 0).unsqueeze(1)


def encode_spectrum(
    singular_vectors: Tensor,
    topics: Tensor,
    interactions: sp.csr_array,
    cosine_graph: ItemGraph,
    backend: Backend,
) -> SpectralEncoding:
    vectors, topics = (F.pad(x, (0, 0, 0, 1)) for x in (singular_vectors, topics))
    degree = np.bincount(interactions.indices, minlength=len(vectors))
    degree_column = torch.from_numpy(degree).clamp(min=1).unsqueeze(1).float()
    leading, ends = vectors[:, : _BAND_ENDS[-1]], torch.tensor(_BAND_ENDS)
    band = torch.bucketize(torch.arange(leading.shape[1]), ends, right=True)
    band_masks = F.one_hot(band, len(ends)).T.float()

    # Two averaging steps over the neighbors reduce the noise.
    neighbors = cosine_graph.to_scipy()
    matrix = _convert_matrix(neighbors, neighbors.data**2, backend)
    row_scale = 1 / matrix.spmm(torch.ones_like(degree_column)).clamp(min=1e-12)
    x = F.normalize(vectors, dim=1)
    for _ in range(2):
        x = F.normalize(matrix.spmm(x).mul_(row_scale).add_(x, alpha=0.5), dim=1)
    is_nonzero = x.any(1, keepdim=True)
    x = F.normalize((x - x.sum(0) / is_nonzero.sum().clamp(min=1)) * is_nonzero, dim=1)
    band_norms = leading.square() @ band_masks.T
    fields = leading / degree_column.sqrt(), degree_column, band_norms, band_masks, x, topics
    return SpectralEncoding._make(field.contiguous().numpy() for field in fields)


def align_topics(spectral: SpectralEncoding) -> SpectralEncoding:
    """Replace `topics` by their least-squares reconstruction from `embeddings`.

    The singular vectors of a masked graph have another basis than the model's topics. This maps
    them to that basis, so that training reads no item's topics from the graph with the labels.
    """
    x, topics = torch.from_numpy(spectral.embeddings), torch.from_numpy(spectral.topics)
    topics = x @ torch.linalg.solve(x.T @ x + 1e-2 * torch.eye(x.shape[1]), x.T @ topics)
    return spectral._replace(topics=F.normalize(topics, dim=1).numpy())


def _convert_matrix(pattern: sp.csr_array, value: Floats, backend: Backend) -> SparseMatrix:
    """torch's product with a wide dense matrix is faster than SciPy's."""
    rowptr, col = (torch.from_numpy(x).int() for x in (pattern.indptr, pattern.indices))
    index = CSRIndex(rowptr, col, pattern.shape[1], backend=backend)
    return SparseMatrix(index, torch.from_numpy(value))
