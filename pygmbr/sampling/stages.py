"""Batches with an equal number of pairs from each stage."""

import torch
from torch import Generator, Tensor

from pygmbr.ops.interaction_matrix import InteractionMatrix
from pygmbr.sampling.base import Sampler, sample_integers
from pygmbr.sampling.behaviors import LabeledPairs
from pygmbr.sampling.edges import EdgeSampler


class StageSampler(Sampler):
    """An epoch visits each pair of the last stage once; others are sampled with replacement.

    Negatives exclude the user's items in the positive's stage. Empty stages are skipped.
    """

    def __init__(self, stages: list[InteractionMatrix], negatives: int) -> None:
        *self.auxiliary, self.target = (EdgeSampler(pairs, negatives) for pairs in stages)

    def __len__(self) -> int:
        return len(self.target)

    def sample_batch(self, examples: Tensor, generator: Generator) -> LabeledPairs:
        triples = {len(self.auxiliary): self.target.sample_batch(examples, generator)}
        for stage, sampler in enumerate(self.auxiliary):
            if len(sampler):
                stage_examples = sample_integers(torch.full_like(examples, len(sampler)), generator)
                triples[stage] = sampler.sample_batch(stage_examples, generator)
        return LabeledPairs(
            torch.cat([part.user for part in triples.values()]),
            torch.cat([torch.full_like(examples, stage) for stage in triples]),
            torch.cat([torch.column_stack([p.positive, p.negatives]) for p in triples.values()]),
        )
