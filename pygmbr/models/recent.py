"""The baseline that recommends a user's latest items."""

from torch import Tensor

from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.histories import UserHistories
from pygmbr.models.base import Encoding
from pygmbr.models.protocols import SparseScores
from pygmbr.models.trending import Trending, index_negative_behaviors


class Recent(Trending):
    """The items of the user's history, latest first, and then those of `trending`.

    The `n`-th latest event scores `1 + 1 / n`, and the scores of `trending` are scaled to at most
    1. Negative feedback is ignored. Without times, a later behavior counts as a later event.
    """

    name = "recent"
    is_inductive = True

    def build(self, graph: BehaviorGraph) -> None:
        super().build(graph)
        self.histories = UserHistories.from_events(graph.events).to(graph.device)
        self.negative_behaviors = index_negative_behaviors(graph.task, graph.behaviors)

    def encode(self) -> Encoding:
        return {"item": self.counts / self.counts.max()}

    def score_candidates(self, encoding: Encoding, users: Tensor) -> SparseScores:
        return self.score_histories(encoding, self.histories.take(users))

    def score_histories(self, encoding: Encoding, histories: UserHistories) -> SparseScores:
        histories = histories.filter_events(~histories.get_behavior_mask(self.negative_behaviors))
        row, item, score = histories.reduce_by_item(
            1 + 1 / histories.compute_recency_ranks(), "amax"
        )
        return SparseScores.from_entries(row, item, score, len(histories))
