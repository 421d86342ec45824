"""The non-personalized popularity baseline."""

from typing import TYPE_CHECKING

from torch import Tensor

from pygmbr.models.base import Encoding, Model
from pygmbr.models.protocols import SparseScores

if TYPE_CHECKING:
    from pygmbr.data.graph import BehaviorGraph


class Popularity(Model):
    """`s(u, i)` is the number of users with a target event on `i`. Unknown users get it too."""

    name = "popularity"

    def build(self, graph: BehaviorGraph) -> None:
        self.counts = graph.target_pairs().item_degree.float()

    def encode(self) -> Encoding:
        return {"item": self.counts}

    def get_item_prior(self, encoding: Encoding) -> Tensor:
        return encoding["item"]

    def score_candidates(self, encoding: Encoding, users: Tensor) -> SparseScores:
        return SparseScores.create_empty(len(users), users.device)

    def score(self, encoding: Encoding, users: Tensor) -> Tensor:
        return self.score_candidates(encoding, users).to_dense(self.get_item_prior(encoding))
