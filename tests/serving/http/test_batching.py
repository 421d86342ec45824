"""Batching of concurrent queries."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from pygmbr.serving.http.batching import Batcher


def score_concurrently(queries):
    batches = []

    def invert_numbers(numbers):
        batches.append(list(numbers))
        return [1 / number for number in numbers]

    async def gather_results():
        with ThreadPoolExecutor(1) as executor:
            batcher = Batcher(invert_numbers, executor)
            return await asyncio.gather(*map(batcher.score_query, queries), return_exceptions=True)

    return asyncio.run(gather_results()), batches


def test_concurrent_queries_share_bounded_batches():
    results, batches = score_concurrently(range(1, 101))
    assert results == [1 / number for number in range(1, 101)]
    assert list(map(len, batches)) == [64, 36]


def test_exception_fails_only_its_query():
    (first, error, last), _ = score_concurrently([2, 0, 4])
    assert (first, type(error), last) == (0.5, ZeroDivisionError, 0.25)
