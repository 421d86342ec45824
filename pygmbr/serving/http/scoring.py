"""From batches of requests to the bodies of their responses, through `Recommender`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pygmbr.serving.http.schemas import RecommendationRequest, SimilarItemsRequest
from pygmbr.serving.queries import QueryError, SessionQuery, SessionResult
from pygmbr.serving.recommender import Recommender

type Body = dict[str, Any]


def recommend_batch(
    recommender: Recommender, requests: Sequence[RecommendationRequest]
) -> list[Body | QueryError]:
    queries = [SessionQuery(**request.to_arguments()) for request in requests]
    return [
        result if isinstance(result, QueryError) else _format_result(result)
        for result in recommender.recommend_for_sessions(queries)
    ]


def find_similar_batch(
    recommender: Recommender, requests: Sequence[SimilarItemsRequest]
) -> list[Body | QueryError]:
    """Make one call for all requests that differ only in their item."""
    groups = defaultdict(list)
    for index, request in enumerate(requests):
        groups[request.model_dump_json(exclude={"item"})].append(index)
    results: dict[int, Body | QueryError] = {}
    for indices in groups.values():
        options = requests[indices[0]].to_arguments()
        del options["item"]
        try:
            lists = _find_lists(recommender, [requests[index].item for index in indices], options)
            results |= {index: {"items": rows} for index, rows in zip(indices, lists, strict=True)}
        except QueryError as error:
            results |= {index: QueryError(str(error), error.parameter) for index in indices}
    return [results[index] for index in range(len(requests))]


def _find_lists(
    recommender: Recommender, items: list[str], options: dict[str, Any]
) -> list[list[Body]]:
    lists = defaultdict(list)
    for row in recommender.find_similar_items(items, **options).to_pylist():
        lists[row["query_item"]].append({"item": row["item"], "score": row["score"]})
    if len(items) == 1:
        return [next(iter(lists.values()), [])]
    # `query_item` is the model's spelling, such as `17` for `17.0`, so a miss is looked up alone.
    return [lists.get(item) or _find_lists(recommender, [item], options)[0] for item in items]


def _format_result(result: SessionResult) -> Body:
    columns: dict[str, list[Any]] = {"item": result.items, "score": result.scores}
    if result.behaviors is not None and result.via is not None:
        columns |= {"behaviors": result.behaviors, "via": result.via}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return {"items": rows, "source": result.source}
