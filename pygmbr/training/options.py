"""The trainer's options."""

from dataclasses import dataclass
from typing import Any, Literal

import torch

from pygmbr.defaults import load_root_defaults
from pygmbr.errors import PygmbrError
from pygmbr.models import get_model_class
from pygmbr.models.base import Model
from pygmbr.options import Count, NonNegativeFloat, check_names, check_values


@dataclass(frozen=True)
class TrainerOptions:
    """The `trainer.` options, which `conf/config.yaml` documents."""

    lr: NonNegativeFloat
    schedule: Literal["constant", "linear"]
    weight_decay: NonNegativeFloat
    batch_size: Count | Literal["auto"]
    steps_per_epoch: Count
    min_batch_size: Count
    max_epochs: Count
    fixed_epochs: Count | None
    patience: Count
    validate_every: Count
    validation_users: Count
    checkpoint_seconds: NonNegativeFloat
    device: Literal["auto", "cpu", "cuda"]
    progress: bool

    def __post_init__(self) -> None:
        check_values(self, "trainer")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise PygmbrError("trainer.device=cuda, but torch finds no GPU. Choices: auto, cpu.")

    @classmethod
    def for_model(cls, model: Model | str, **overrides: Any) -> TrainerOptions:
        """Merge the root defaults, the model's `trainer_defaults` and `overrides`, in order."""
        model_class = get_model_class(model) if isinstance(model, str) else type(model)
        options = {**model_class.trainer_defaults, **overrides}
        check_names(cls, options, "trainer")
        return cls(**load_root_defaults()["trainer"] | options)

    def resolve_device(self) -> torch.device:
        use_gpu = self.device != "cpu" and torch.cuda.is_available()
        return torch.device("cuda" if use_gpu else "cpu")

    def resolve_batch_size(self, example_count: int) -> int:
        """With `auto` the batch grows with the data, since each step propagates the whole graph."""
        if self.batch_size == "auto":
            return max(self.min_batch_size, -(-example_count // self.steps_per_epoch))
        return self.batch_size
