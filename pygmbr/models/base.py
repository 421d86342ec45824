"""The base class of every model."""

from annotationlib import Format, get_annotations
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, dataclass_transform

import torch
from torch import Tensor

from pygmbr.errors import PygmbrError
from pygmbr.models import register_model_class
from pygmbr.models.protocols import Encoding as Encoding
from pygmbr.models.search_space import SearchSpace
from pygmbr.ops.containers import convert_module_attributes
from pygmbr.ops.dense import compute_inner_products
from pygmbr.options import check_values
from pygmbr.sampling.base import Sampler

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph

Losses = dict[str, Tensor]


class Phase(NamedTuple):
    """A pretraining phase: it runs before the main loss, for a fixed number of epochs."""

    name: str
    epochs: int
    sampler: Sampler
    loss: Callable[[Any], Losses]
    lr: float | None = None
    finish: Callable[[], None] | None = None
    """Called once after the last epoch, without gradients."""


class Explanation(NamedTuple):
    """The history entries behind each of `n` recommendations."""

    behaviors: Tensor
    """`(n, behaviors)`: whether the user has that behavior on the item."""
    via: Tensor
    """`(n, 3)`: the items of the user's history that contribute most, in order, padded with -1."""


@dataclass_transform(eq_default=False, kw_only_default=True)
class _HasOptions:
    """Makes each subclass a dataclass: its annotated attributes are its keyword arguments."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A dataclass ignores a new default for an inherited option unless it is annotated again.
        inherited = getattr(cls, "__dataclass_fields__", {})
        overridden = {name: field.type for name, field in inherited.items() if name in vars(cls)}
        cls.__annotations__ = overridden | get_annotations(cls, format=Format.FORWARDREF)
        dataclass(cls, eq=False, repr=False, kw_only=True)


class Model(_HasOptions, torch.nn.Module):
    """A model's equations. An instance holds only its options until `build` is called.

    Training calls `build`, `solve`, then `loss` on each batch of `sampler`. Ranking calls `encode`
    once, then `score` on batches of users.
    """

    name: ClassVar[str]
    """The model's label. Default, and if a zoo model or a base class has it: the import path."""
    trainer_defaults: ClassVar[Mapping[str, Any]] = {}
    """Defaults of the `trainer.` options. A subclass's entries are merged over its bases'."""
    search_space: ClassVar[SearchSpace] = {}
    """The `model.` and `trainer.` options that tuning searches. It replaces a base class's."""
    legacy_options: ClassVar[Mapping[str, Any]] = {}
    """For a saved model that predates one of these options, the value that reproduces it."""
    is_inductive: ClassVar[bool] = False
    """Whether the model can score a history that it was not trained on.

    If so, its state must not depend on the users, and serving calls `build` on the latest graph,
    loads the state and encodes. If not, serving keeps the encoding and never calls `build`, so
    `score` may use nothing but its arguments and the options.
    """
    saves_encoding: ClassVar[bool] = False
    """Whether an inductive model's encoding is saved too, so that loading need not compute it."""
    has_static_shapes: ClassVar[bool] = False
    """Whether its matrix products have few distinct shapes, as `enable_onednn_matmul` needs."""
    uses_strengths: ClassVar[bool] = False
    """Whether it reads `edge_weight`, which `dataset.strengths` sets."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.trainer_defaults = {
            option: value
            for base in reversed(cls.__mro__)
            for option, value in vars(base).get("trainer_defaults", {}).items()
        }
        register_model_class(cls)

    def __post_init__(self) -> None:
        torch.nn.Module.__init__(self)
        check_values(self, "model")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Make `to` convert the fixed matrices and tensors too, which are not in `state_dict`."""
        convert_module_attributes(self, fn)
        return super()._apply(fn, recurse)

    def get_options(self) -> dict[str, Any]:
        return asdict(self)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.get_options().items())

    def list_variants(self, graph: BehaviorGraph) -> list[dict[str, Any]]:
        """Return candidate values for the `auto` options. Validation selects one."""
        return [{}]

    def build(self, graph: BehaviorGraph) -> None:
        """Create the parameters, and the fixed matrices on the graph's device."""
        raise NotImplementedError

    def solve(self, graph: BehaviorGraph) -> None:
        """Compute state that has a closed form. Runs without gradients, and only in training."""

    def pretraining(self, graph: BehaviorGraph) -> list[Phase]:
        return []

    def sampler(self, graph: BehaviorGraph) -> Sampler | None:
        """Return the sampler of batches for `loss`, or None if no gradients are needed."""
        return None

    def get_parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": lr}]

    def loss(self, batch: Any) -> Losses:
        """Return the weighted loss terms by name. Their sum is minimized."""
        raise NotImplementedError

    def encode(self) -> Encoding:
        """Return the tensors that `score` reads: by default the embeddings `user` and `item`."""
        raise NotImplementedError

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        """Return a new `(len(users), items)` matrix of finite scores. Callers may modify it."""
        return compute_inner_products(encoding["user"].index_select(0, users), encoding["item"])

    def explain(self, encoding: Encoding, users: Tensor, items: Tensor) -> Explanation:
        """Return the explanation of each pair `(users[n], items[n])`."""
        raise PygmbrError(f"{self.name} cannot explain its recommendations; model=funnel can.")


def split_nodes(nodes: Tensor, num_users: int) -> Encoding:
    """Split node embeddings, users first, into the encoding that the default `score` reads."""
    return {"user": nodes[:num_users], "item": nodes[num_users:]}
