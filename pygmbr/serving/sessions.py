"""Lists for sessions. A query costs what its history costs, whatever the size of the log."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from pygmbr.data.histories import UserHistories
from pygmbr.errors import PygmbrError
from pygmbr.models.protocols import HistoryExplainer, has_ability
from pygmbr.ranking.selection import TopK
from pygmbr.serving.artifact import ModelArtifact
from pygmbr.serving.ids import parse_id
from pygmbr.serving.queries import QueryError, SessionQuery, SessionResult, wrap_query_errors
from pygmbr.serving.restrictions import Restrictions, resolve_restrictions
from pygmbr.serving.session_events import SessionEvent, SessionParser
from pygmbr.serving.session_histories import build_history, stack_histories
from pygmbr.serving.tables import explain_pairs

# Up to this many denied items are removed from a longer list. That needs no mask over the catalog,
# so queries with different `deny` lists share a batch.
_MAX_POST_FILTERED_ITEMS = 64


@dataclass(frozen=True, eq=False)
class _Session:
    """A valid query.

    Attributes:
        user: the user's index, or -1.
        item_indices: of `events`.
        new_items: the ids outside the catalog. Their indices follow it, in this session only.
        post_filtered: the indices of the denied items that `restrictions` omits.
    """

    user: int
    events: list[SessionEvent]
    item_indices: list[int]
    new_items: tuple[str, ...]
    k: int
    explain: bool
    restrictions: Restrictions
    post_filtered: frozenset[int]

    @property
    def batch_key(self) -> Hashable:
        """Sessions with equal keys are ranked in one call."""
        names_items = self.restrictions.allow is not None or self.restrictions.deny
        return self.restrictions, bool(self.events), self.new_items if names_items else ()


class SessionRanker:
    """Translates session queries to the ranker's indices, and its lists back to ids."""

    def __init__(self, artifact: ModelArtifact) -> None:
        self.artifact, self.ranker, self.catalog = artifact, artifact.ranker, artifact.catalog
        self.parser = SessionParser(artifact)

    def rank_queries(self, queries: Sequence[SessionQuery]) -> list[SessionResult | QueryError]:
        results: dict[int, SessionResult | QueryError] = {}
        batches: defaultdict[Hashable, dict[int, _Session]] = defaultdict(dict)
        for index, query in enumerate(queries):
            try:
                session = self._resolve_query(query)
            except QueryError as error:
                results[index] = error
            else:
                batches[session.batch_key][index] = session
        for batch in batches.values():
            results.update(zip(batch, self._isolate_errors(list(batch.values())), strict=True))
        return [results[index] for index in range(len(queries))]

    def _resolve_query(self, query: SessionQuery) -> _Session:
        restrictions = resolve_restrictions(query, self.artifact)
        events, user = self.parser.parse_events(query.events), -1
        if query.user is not None:
            with wrap_query_errors("user"):
                users = self.artifact.users
                (user,) = users.lookup_indices([parse_id(query.user, "user", users)])
        ids = [event.item for event in events]
        denied = restrictions.deny
        if restrictions.group_by is None and 0 < len(denied) <= _MAX_POST_FILTERED_ITEMS:
            restrictions = replace(restrictions, deny=())
            ids += denied
        indices, new_items = self.catalog.items.lookup_indices(ids).tolist(), dict[str, int]()
        for position, text in enumerate(ids):
            if indices[position] < 0 and (position < len(events) or text in new_items):
                indices[position] = new_items.setdefault(text, len(self.catalog) + len(new_items))
        return _Session(
            user=int(user),
            events=events,
            item_indices=indices[: len(events)],
            new_items=tuple(new_items),
            k=int(query.k),
            explain=query.explain,
            restrictions=restrictions,
            post_filtered=frozenset(indices[len(events) :]),
        )

    def _isolate_errors(self, sessions: list[_Session]) -> Sequence[SessionResult | QueryError]:
        """Rank a batch. If the model rejects it, find the sessions that cause the error."""
        try:
            return self._rank_batch(sessions)
        except PygmbrError as error:
            if len(sessions) == 1:
                return [QueryError(str(error), "events" if sessions[0].events else "user")]
        return [result for session in sessions for result in self._isolate_errors([session])]

    def _rank_batch(self, sessions: list[_Session]) -> list[SessionResult]:
        restrictions, ranker = sessions[0].restrictions, self.ranker
        users = torch.tensor([session.user for session in sessions])
        rank: Callable[..., TopK] = partial(ranker.rank_items, users)
        histories = None
        if sessions[0].events:
            store = self.artifact.store
            columns = [build_history(store, s.user, s.events, s.item_indices) for s in sessions]
            histories = stack_histories(columns, users)
            rank = partial(ranker.rank_histories, histories)
        items, scores = rank(
            max(session.k + len(session.post_filtered) for session in sessions),
            restrictions.create_deny_mask(self.catalog, sessions[0].new_items),
            excluded_behaviors=restrictions.excluded_behaviors,
            cap=restrictions.create_cap(self.catalog),
        )
        is_read = histories is not None and ranker.reads_histories
        results = []
        rows = zip(sessions, items.tolist(), scores.tolist(), strict=True)
        for row, (session, row_items, row_scores) in enumerate(rows):
            entries = [
                (item, score)
                for item, score in zip(row_items, row_scores, strict=True)
                if item >= 0 and item not in session.post_filtered
            ][: session.k]
            listed = [item for item, _ in entries]
            is_scored = is_read or 0 <= session.user < ranker.known_user_count
            result = SessionResult(
                self._get_ids(listed, session),
                [score for _, score in entries],
                "model" if is_scored else "popular",
            )
            if session.explain:
                history = histories.take(torch.tensor([row])) if histories and is_read else None
                result = self._add_explanation(result, session, listed, history)
            results.append(result)
        return results

    def _get_ids(self, indices: list[int], session: _Session) -> list[str]:
        ids = self.catalog.items.ids
        return [
            ids[i].as_py() if i < len(ids) else session.new_items[i - len(ids)] for i in indices
        ]

    def _add_explanation(
        self,
        result: SessionResult,
        session: _Session,
        listed: list[int],
        history: UserHistories | None,
    ) -> SessionResult:
        items = torch.tensor(listed, dtype=torch.long)
        ranker = self.ranker
        if history is not None and listed and has_ability(ranker.model, HistoryExplainer):
            user = history.user.masked_fill(history.user >= ranker.known_user_count, -1)
            rows = replace(history, user=user).take(torch.zeros_like(items)).to(ranker.device)
            with torch.no_grad():
                fields = ranker.model.explain_histories(
                    ranker.encoding, rows, items.to(ranker.device)
                )
            has_behavior, via = (field.cpu().numpy() for field in fields)
        else:
            users = torch.where(items < ranker.item_count, session.user, -1)
            has_behavior, via = explain_pairs(self.artifact, users, items)
        names = self.artifact.behaviors
        return replace(
            result,
            behaviors=[[names[code] for code in row.nonzero()[0]] for row in has_behavior],
            via=[self._get_ids(row[row >= 0].tolist(), session) for row in via],
        )
