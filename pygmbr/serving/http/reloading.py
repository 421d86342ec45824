"""Serving the latest valid model of a directory."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

from pygmbr.errors import PygmbrError
from pygmbr.ops.cpu import release_free_memory
from pygmbr.serving.http.errors import describe_failure
from pygmbr.serving.http.metrics import Metrics
from pygmbr.serving.recommender import Recommender
from pygmbr.serving.store import read_model_version

logger = logging.getLogger(__name__)


class ModelReloader:
    """Holds `recommender`, which is replaced only by a model that has loaded and given a list."""

    def __init__(self, directory: Path, model_class: str | None, metrics: Metrics) -> None:
        self._directory, self._model_class, self._metrics = directory, model_class, metrics
        self._load_model()
        release_free_memory()

    @contextmanager
    def watch_directory(self, interval_seconds: float) -> Iterator[None]:
        """Poll for a replaced model in a background thread."""
        stopped = Event()
        thread = Thread(target=self._poll_version, args=(interval_seconds, stopped), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _load_model(self) -> None:
        recommender = Recommender.load(self._directory, self._model_class)
        recommender.build_indexes()
        self.recommender = recommender
        self._metrics.model.info({"version": str(recommender.version)})
        logger.info("Loaded %s, version %s.", repr(recommender), recommender.version)

    def _poll_version(self, interval_seconds: float, stopped: Event) -> None:
        delay_seconds, last_failure = interval_seconds, None
        while not stopped.wait(delay_seconds):
            start_time = time.monotonic()
            try:
                if read_model_version(self._directory) != self.recommender.version:
                    self._load_model()
                    self._metrics.reloads.labels("success").inc()
                    # Once its last batch has ended, only reference cycles keep the old model.
                    stopped.wait(interval_seconds)
                    gc.collect()
                    release_free_memory()
                delay_seconds, last_failure = interval_seconds, None
            except Exception as error:
                self._metrics.reloads.labels("failure").inc()
                # Only the messages of `PygmbrError` on loading are known to contain no ids.
                failure = str(error) if isinstance(error, PygmbrError) else describe_failure(error)
                if failure != last_failure:
                    logger.error("Keeping version %s: %s", self.recommender.version, failure)
                last_failure = failure
                # A copy may be in progress, so retry, using at most a tenth of the time.
                delay_seconds = interval_seconds + 9 * (time.monotonic() - start_time)
