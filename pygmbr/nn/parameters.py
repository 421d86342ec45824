"""Weight initialization and optimizer parameter groups."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor

WeightInit = Literal["identity", "xavier"]


def create_weight(
    *shape: int, init: Callable[[Tensor], Any] = torch.nn.init.xavier_uniform_
) -> torch.nn.Parameter:
    """A stack of matrices in the last two dimensions, each initialized separately."""
    stack = torch.empty(shape)
    for matrix in stack.view(-1, *shape[-2:]):
        init(matrix)
    return torch.nn.Parameter(stack)


def create_block_identity_weight(
    *shape: int, init: WeightInit, scale: float = 1.0
) -> torch.nn.Parameter:
    """Matrices that initially return `scale` times the sum of their input's column blocks.

    `init="xavier"` gives random matrices instead. The identity preserves the inner products of
    propagated user and item embeddings, which rank well from the first step.
    """
    if init == "xavier":
        return create_weight(*shape)
    blocks = scale * torch.eye(shape[-1]).repeat(shape[-2] // shape[-1], 1)
    return create_weight(*shape, init=lambda matrix: matrix.copy_(blocks))


def create_parameter_groups(
    model: torch.nn.Module, embeddings: Iterable[Tensor], lr: float, scale: float
) -> list[dict[str, Any]]:
    """Two optimizer groups: `embeddings` at `lr`, and all other parameters at `scale * lr`.

    Rarely updated embedding rows need a learning rate at which shared weight matrices diverge.
    Each group is in the order of `model.parameters()`, by which checkpoints index optimizer state.
    """
    embedding_set, parameters = set(embeddings), list(model.parameters())
    return [
        {"params": [p for p in parameters if p in embedding_set], "lr": lr},
        {"params": [p for p in parameters if p not in embedding_set], "lr": scale * lr},
    ]
