"""The baseline that recommends the items of a user's auxiliary interactions."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.histories import UserHistories
from pygmbr.models.base import Encoding, Model
from pygmbr.models.protocols import SparseScores
from pygmbr.ops.indexing import expand_rows


class Visited(Model):
    """Ranks the items of the user's auxiliary interactions above all others.

    Within each tier, items are ordered by conversion rate, `(buyers + 0.5) / (visitors + 10)`.

    Args:
        deeper_first: whether a later behavior (cart) outranks an earlier one (view).
    """

    name = "visited"
    is_inductive = True

    deeper_first: bool | Literal["auto"] = "auto"

    def list_variants(self, graph: BehaviorGraph) -> list[dict[str, Any]]:
        if self.deeper_first != "auto":
            return [{}]
        values = (False, True) if len(graph.auxiliary) > 1 else (False,)
        return [{"deeper_first": value} for value in values]

    def build(self, graph: BehaviorGraph) -> None:
        self.visits = graph.get_interactions(graph.auxiliary)
        self.behavior_tier = torch.zeros(len(graph.behaviors), device=graph.device)
        self.visit_tier = torch.ones(len(self.visits), device=graph.device)
        for depth, behavior in enumerate(graph.auxiliary, start=1):
            tier = depth if self.deeper_first is True else 1
            self.behavior_tier[graph.behaviors.index(behavior)] = tier
            if tier > 1:
                self.visit_tier[self.visits.find(*graph.get_edges(behavior).edge_index)] = tier
        # The last entry is the rate of an item that training never saw.
        buyer_counts = pad(graph.target_pairs().item_degree, (0, 1))
        rate = (buyer_counts + 0.5) / (pad(self.visits.item_degree, (0, 1)) + 10)
        # The rate can exceed 1, so it is scaled to stay below the distance between tiers.
        self.scaled_rate = (rate / (2 * rate[:-1].max())).clamp_(max=0.5)

    def encode(self) -> Encoding:
        return {"item": self.scaled_rate[:-1]}

    def get_item_prior(self, encoding: Encoding) -> Tensor:
        return encoding["item"]

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        return self.score_candidates(encoding, users).to_dense(encoding["item"])

    def score_candidates(self, encoding: Encoding, users: Tensor) -> SparseScores:
        row, index = expand_rows(self.visits.rowptr, users)
        return self._score_visits(row, self.visits.item[index], self.visit_tier[index], len(users))

    def score_histories(self, encoding: Encoding, histories: UserHistories) -> SparseScores:
        visits = histories.filter_events(self.behavior_tier[histories.behavior] > 0)
        row, item, tier = visits.reduce_by_item(self.behavior_tier[visits.behavior], "amax")
        return self._score_visits(row, item, tier, len(histories))

    def _score_visits(
        self, row: Tensor, item: Tensor, tier: Tensor, row_count: int
    ) -> SparseScores:
        score = tier + self.scaled_rate[item.clamp(max=self.visits.num_items)]
        return SparseScores.from_entries(row, item, score, row_count)
