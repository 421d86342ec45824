"""implicit's side of `live.py`, which runs it in the peers' environment.

It reads its inputs from the working directory, and prints its results as a last line of JSON.
"""

import json
import os
import statistics
import sys
import time

import numpy as np
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

ALS_OPTIONS = {"factors": 64, "regularization": 0.05, "alpha": 10, "iterations": 15}


def measure_session_seconds(model: AlternatingLeastSquares, k: int) -> float:
    """Return the median time of one list. Building the session's row is not counted."""
    seconds = []
    for row in scipy.sparse.load_npz("sessions.npz"):
        start_time = time.perf_counter()
        model.recommend(0, row, k, filter_already_liked_items=False, recalculate_user=True)
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds)


def main() -> None:
    k, thread_count = int(sys.argv[1]), int(os.environ["OMP_NUM_THREADS"])
    with threadpool_limits(1, "blas"):  # As implicit advises for training.
        model = AlternatingLeastSquares(**ALS_OPTIONS, num_threads=thread_count, random_state=0)
        model.fit(scipy.sparse.load_npz("interactions.npz"), show_progress=False)
    seconds = []
    for blas_thread_count in {1, thread_count}:
        with threadpool_limits(blas_thread_count, "blas"):
            seconds.append(measure_session_seconds(model, k))
    queries = np.load("query_items.npy")
    neighbors = model.similar_items(queries, k + 1)[0].tolist()
    lists = [[i for i in row if i != q][:k] for q, row in zip(queries, neighbors, strict=True)]
    print(json.dumps({"options": ALS_OPTIONS, "seconds": min(seconds), "lists": lists}))


if __name__ == "__main__":
    main()
