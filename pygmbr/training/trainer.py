"""The training loop of every model."""

import math
import time
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from pygmbr.data.graph import BehaviorGraph
from pygmbr.errors import PygmbrError
from pygmbr.models.base import Losses, Model, Phase
from pygmbr.ops.cpu import disable_malloc_trim, enable_onednn_matmul, release_free_memory
from pygmbr.ops.threads import adapt_threads
from pygmbr.sampling.base import Sampler
from pygmbr.training.checkpoint import Checkpoint
from pygmbr.training.memory import build_within_memory, translate_allocation_errors
from pygmbr.training.options import TrainerOptions

SELECTION_METRIC = "ndcg@10"
MAIN_PHASE = "train"
GPU_PREFETCH_BATCHES = 32

EpochMetrics = dict[str, Any]
"""One epoch: `phase`, `epoch`, `loss/<term>`, `validation/<metric>`, `seconds`, throughput."""


@dataclass
class TrainerState:
    """The loop's counters and best weights. Checkpoints store these field names."""

    phase: int = 0
    epoch: int = 0
    best_epoch: int = 0
    best_score: float = -math.inf
    stale_epochs: int = 0
    best_weights: dict[str, Tensor] | None = None
    finished: bool = False
    history: list[EpochMetrics] = field(default_factory=list)
    train_seconds: float = 0.0
    evaluate_seconds: float = 0.0


class Trainer:
    """Builds `model` on `graph` and trains it in place.

    Each epoch derives its own seed, so a resumed training equals an uninterrupted one.

    Args:
        validate: returns the validation metrics for model selection and early stopping.
        epoch_count: the number of epochs, if already selected. The schedule spans `max_epochs`.
    """

    def __init__(
        self,
        model: Model,
        graph: BehaviorGraph,
        options: TrainerOptions,
        seed: int = 0,
        *,
        validate: Callable[[Model], dict[str, float]] | None = None,
        epoch_count: int | None = None,
        checkpoint: Path | None = None,
        on_epoch: Callable[[EpochMetrics], None] | None = None,
    ) -> None:
        self.model, self.options, self.seed = model, options, seed
        self.device = options.resolve_device()
        self.graph = copy(graph).to(self.device)
        self.validate, self.on_epoch = None if options.fixed_epochs else validate, on_epoch
        self.epochs = epoch_count or min(
            options.fixed_epochs or options.max_epochs, options.max_epochs
        )
        self.checkpoint = Checkpoint(checkpoint, options.checkpoint_seconds)
        self.state = TrainerState()

    def run(self) -> TrainerState:
        # The caller's RNG state and gradient mode are restored on exit.
        cuda_devices = [self.device] if self.device.type == "cuda" else []
        with (
            torch.random.fork_rng(cuda_devices),
            torch.enable_grad(),
            adapt_threads(),
            translate_allocation_errors(self.model, self.options.batch_size),
        ):
            self._run_phases()
        self.model.eval()
        return self.state

    def _run_phases(self) -> None:
        start_time = time.perf_counter()
        # Training cannot reuse what the readers' threads have freed.
        release_free_memory()
        saved = self.checkpoint.load()
        torch.manual_seed(self._derive_seed())
        build_within_memory(self.model, self.graph, self.device)
        self.model.to(self.device)
        phases = []
        if saved is None or not saved["progress"]["finished"]:
            with torch.no_grad():
                self.model.solve(self.graph)
            if (sampler := self.model.sampler(self.graph)) is not None:
                main = Phase(MAIN_PHASE, self.epochs, sampler, self.model.loss)
                phases = [*self.model.pretraining(self.graph), main]
        if saved is not None:
            self._restore_checkpoint(saved)
        state = self.state
        state.train_seconds += time.perf_counter() - start_time

        for phase in phases[state.phase :]:
            groups = self.model.get_parameter_groups(phase.lr or self.options.lr)
            optimizer = torch.optim.Adam(groups, weight_decay=self.options.weight_decay, fused=True)
            base_lrs = [group["lr"] for group in optimizer.param_groups]
            if saved is not None and state.epoch:
                optimizer.load_state_dict(saved["optimizer"])
            self._run_phase(phase, optimizer, base_lrs)
            if phase.name != MAIN_PHASE:
                if phase.finish is not None:
                    with torch.no_grad():
                        phase.finish()
                state.phase, state.epoch = state.phase + 1, 0
        if phases:
            if state.best_weights is not None:
                self.model.load_state_dict(state.best_weights)
            state.best_epoch = state.best_epoch or state.epoch
            state.best_weights, state.finished = None, True
            self.model.zero_grad()
            self._save_checkpoint(None)

    def _run_phase(self, phase: Phase, optimizer: torch.optim.Adam, base_lrs: list[float]) -> None:
        state, options = self.state, self.options
        batch_size = options.resolve_batch_size(len(phase.sampler))
        steps = phase.sampler.count_steps(batch_size)
        progress_bar = tqdm(
            desc=f"{self.model.name} {phase.name}",
            total=phase.epochs * steps,
            initial=state.epoch * steps,
            unit="step",
            leave=False,
            disable=None if options.progress else True,
        )
        with (
            progress_bar,
            disable_malloc_trim(),
            enable_onednn_matmul(self.model.has_static_shapes),
        ):
            while state.epoch < phase.epochs and state.stale_epochs < options.patience:
                epoch_metrics = self._run_epoch(
                    phase, optimizer, base_lrs, batch_size, progress_bar
                )
                is_due = state.epoch % options.validate_every == 0 or state.epoch == phase.epochs
                if phase.name == MAIN_PHASE and is_due:
                    epoch_metrics |= self._run_validation()
                state.history.append(epoch_metrics)
                validation = {
                    name: v for name, v in epoch_metrics.items() if name.endswith(SELECTION_METRIC)
                }
                progress_bar.set_postfix(
                    epoch=state.epoch, loss=epoch_metrics["loss"], **validation
                )
                if self.checkpoint.is_due():
                    self._save_checkpoint(optimizer)
                if self.on_epoch is not None:
                    self.on_epoch(epoch_metrics)

    def _run_epoch(
        self,
        phase: Phase,
        optimizer: torch.optim.Adam,
        base_lrs: list[float],
        batch_size: int,
        progress_bar: tqdm,
    ) -> EpochMetrics:
        state, start_time = self.state, time.perf_counter()
        torch.manual_seed(self._derive_seed(state.phase, state.epoch, 1))
        generator = torch.Generator(self.device)
        generator.manual_seed(self._derive_seed(state.phase, state.epoch, 2))
        steps = phase.sampler.count_steps(batch_size)
        totals: Losses = {}
        self.model.train()
        for step, batch in enumerate(iter_batches(phase.sampler, batch_size, generator)):
            if self.options.schedule == "linear" and phase.name == MAIN_PHASE:
                remaining = 1 - (state.epoch + step / steps) / self.options.max_epochs
                for group, base_lr in zip(optimizer.param_groups, base_lrs, strict=True):
                    group["lr"] = base_lr * remaining
            for name, term in train_step(phase.loss, batch, optimizer).items():
                totals[name] = totals.get(name, 0) + term.detach()
            progress_bar.update()

        # Reading a loss synchronizes the GPU, so it is done once per epoch.
        losses = {name: float(total) / steps for name, total in totals.items()}
        state.epoch += 1
        for name, value in losses.items():
            if not math.isfinite(value):
                raise PygmbrError(
                    f"The {name} loss became {value} in epoch {state.epoch}. "
                    f"Lower trainer.lr (now {self.options.lr})."
                )
        seconds = time.perf_counter() - start_time
        state.train_seconds += seconds
        return {
            "phase": phase.name,
            "epoch": state.epoch,
            "loss": sum(losses.values()),
            **{f"loss/{name}": value for name, value in losses.items()},
            "seconds": seconds,
            "examples_per_second": len(phase.sampler) / seconds,
        }

    def _run_validation(self) -> EpochMetrics:
        if self.validate is None:
            return {}
        state, start_time = self.state, time.perf_counter()
        metrics = self.validate(self.model)
        score = metrics[SELECTION_METRIC]
        # A tie goes to the later epoch: on a tiny validation set, every epoch may score zero.
        if score >= state.best_score:
            state.best_epoch, state.best_score = state.epoch, score
            state.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
        state.stale_epochs = state.epoch - state.best_epoch
        state.evaluate_seconds += time.perf_counter() - start_time
        return {f"validation/{name}": metrics[name] for name in ("hr@10", SELECTION_METRIC)}

    def _restore_checkpoint(self, saved: dict[str, Any]) -> None:
        try:
            self.model.load_state_dict(saved["weights"])
        except RuntimeError as error:
            raise PygmbrError(
                f"{self.checkpoint.path} has the parameters of another version of "
                f"{self.model.name}. Delete it to restart training."
            ) from error
        self.state = TrainerState(**saved["progress"])

    def _save_checkpoint(self, optimizer: torch.optim.Adam | None) -> None:
        content = {"progress": vars(self.state), "weights": self.model.state_dict()}
        self.checkpoint.save(content | {"optimizer": optimizer and optimizer.state_dict()})

    def _derive_seed(self, *spawn_key: int) -> int:
        return int(np.random.SeedSequence(self.seed, spawn_key=spawn_key).generate_state(1)[0])


def iter_batches(sampler: Sampler, batch_size: int, generator: torch.Generator) -> Iterator[Any]:
    """Yield one epoch. Sampling can synchronize a GPU, so batches are prefetched there."""
    prefetch_count = 1 if generator.device.type == "cpu" else GPU_PREFETCH_BATCHES
    return chain.from_iterable(
        batched(sampler.iter_epoch(batch_size, generator), prefetch_count, strict=False)
    )


def train_step(loss: Callable[[Any], Losses], batch: Any, optimizer: torch.optim.Adam) -> Losses:
    optimizer.zero_grad()
    terms = loss(batch)
    torch.stack(list(terms.values())).sum().backward()
    optimizer.step()
    return terms
