"""Scoring concurrent requests in batches, off the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

MAX_BATCH_SIZE = 64
MAX_QUEUE_LENGTH = 1024


class Batcher[Query, Result]:
    """The queries that arrive while one batch is scored form the next, so none waits for a timer.

    Args:
        score_batch: returns one result or exception per query. It runs in `executor`.
    """

    def __init__(
        self,
        score_batch: Callable[[Sequence[Query]], Sequence[Result | Exception]],
        executor: Executor,
    ) -> None:
        self._score_batch, self._executor = score_batch, executor
        self._queue: deque[tuple[Query, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def score_query(self, query: Query) -> Result:
        """Return the result of `query`, or raise its exception or `asyncio.QueueFull`."""
        if len(self._queue) >= MAX_QUEUE_LENGTH:
            raise asyncio.QueueFull
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((query, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_queue())
        return await future

    async def _drain_queue(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queue:
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), MAX_BATCH_SIZE))]
            queries = [query for query, _ in batch]
            results = await loop.run_in_executor(self._executor, self._isolate_failures, queries)
            for (_, future), result in zip(batch, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _isolate_failures(self, queries: Sequence[Query]) -> Sequence[Result | Exception]:
        """Score a batch. If it raises, score its queries singly, so that only the cause fails."""
        try:
            return self._score_batch(queries)
        except Exception as error:
            if len(queries) == 1:
                return [error]
        return [self._isolate_failures([query])[0] for query in queries]
