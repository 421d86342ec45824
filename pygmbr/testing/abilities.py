"""What the ranker requires of each optional ability in `pygmbr.models.protocols`."""

from collections.abc import Callable
from dataclasses import replace

import pytest
import torch
from torch import Tensor

from pygmbr.data.histories import UserHistories
from pygmbr.models.protocols import CandidateScorer, ItemPriorProvider, SparseScores, has_ability
from pygmbr.ranking.ranker import Ranker
from pygmbr.ranking.selection import TopK
from pygmbr.serving.recommender import Recommender

_QUERY_COUNT = 24


class AbilityContract:
    """A part of `ModelContract`. A test is skipped for a model without its ability."""

    @torch.no_grad()
    def test_candidates_are_distinct_and_match_dense_scores(self, fitted: Recommender) -> None:
        model, encoding = fitted.ranker.model, fitted.ranker.encoding
        users = torch.arange(_QUERY_COUNT, device=fitted.ranker.device)
        dense_scores = model.score(encoding, users)
        if not has_ability(model, CandidateScorer):
            pytest.skip("the model has no score_candidates")
        candidates = model.score_candidates(encoding, users)
        if not isinstance(candidates, SparseScores):
            torch.testing.assert_close(candidates, dense_scores)
            return
        _assert_valid_candidates(candidates)
        row, column = (candidates.items >= 0).nonzero(as_tuple=True)
        expected = dense_scores[row, candidates.items[row, column]]
        torch.testing.assert_close(candidates.scores[row, column], expected)
        if has_ability(model, ItemPriorProvider):
            prior = model.get_item_prior(encoding)
            torch.testing.assert_close(candidates.to_dense(prior), dense_scores)
            assert (expected >= prior.max()).all()

    def test_history_lists_are_independent_of_batches(self, fitted: Recommender) -> None:
        ranker = fitted.ranker
        histories = _get_histories(ranker)
        histories.user[::2] = -1
        _assert_batch_independence(lambda rows: ranker.rank_histories(histories.take(rows), 10))

    def test_history_of_unknown_user_changes_list(self, fitted: Recommender) -> None:
        histories = _get_histories(fitted.ranker)
        histories.user[:] = -1
        # Without exclusions, only the scores can make a list personal.
        ranker = replace(fitted.ranker, default_excluded_behaviors=())
        items, scores = ranker.rank_histories(histories, 10)
        assert scores.isfinite().all() and (scores.diff() <= 0).all()
        assert len(items.unique(dim=0)) > _QUERY_COUNT // 2

    def test_history_accepts_untrained_items(self, fitted: Recommender) -> None:
        ranker = fitted.ranker
        histories = _get_histories(ranker)
        # Row 0 has only untrained items, and row 1 has none.
        is_untrained = (histories.row == 0) | ((histories.row > 1) & (histories.item % 3 == 0))
        histories.item[is_untrained] += ranker.item_count
        items, scores = ranker.rank_histories(histories, 10)
        assert scores.isfinite().all()
        _assert_valid_candidates(SparseScores(items, scores))
        for row, row_items in enumerate(items):
            untrained_items = row_items[row_items >= ranker.item_count]
            assert torch.isin(untrained_items, histories.item[histories.row == row]).all()

    def test_similar_items_omit_query_and_are_independent_of_batches(
        self, fitted: Recommender
    ) -> None:
        query = torch.arange(_QUERY_COUNT)
        items, scores = fitted.ranker.rank_similar_items(query, 10)
        _assert_valid_candidates(SparseScores(items, scores))
        assert (items >= 0).any() and (items != query.unsqueeze(1)).all()
        _assert_batch_independence(lambda rows: fitted.ranker.rank_similar_items(rows, 10))


def _get_histories(ranker: Ranker) -> UserHistories:
    if not ranker.reads_histories:
        pytest.skip("the model has neither score_histories nor item embeddings")
    return ranker.get_histories(torch.arange(_QUERY_COUNT))


def _assert_valid_candidates(candidates: SparseScores) -> None:
    items, scores = candidates
    assert items.shape == scores.shape and items.dtype == torch.long
    assert (items >= -1).all() and scores[items >= 0].isfinite().all()
    ordered = items.sort(1).values
    assert ((ordered.diff() > 0) | (ordered[:, 1:] < 0)).all()


def _assert_batch_independence(rank_rows: Callable[[Tensor], TopK]) -> None:
    """Compare scores, since rounding can swap nearly tied items."""
    rows = torch.arange(_QUERY_COUNT)
    batches = [rank_rows(batch)[1] for batch in rows.tensor_split([1, 8])]
    torch.testing.assert_close(torch.cat(batches), rank_rows(rows)[1], rtol=1e-3, atol=1e-4)
