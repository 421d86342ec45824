"""The server's Prometheus metrics. No label takes its value from a request."""

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "pygmbr_requests", "Responses.", ["route", "status"], registry=registry
        )
        self.latency = Histogram(
            "pygmbr_request_duration_seconds",
            "The time from a request's headers to its response.",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.batch_size = Histogram(
            "pygmbr_batch_size",
            "Requests that were scored together.",
            buckets=[2**exponent for exponent in range(7)],
            registry=registry,
        )
        self.lists = Counter("pygmbr_lists", "Recommendation lists.", ["source"], registry=registry)
        self.reloads = Counter(
            "pygmbr_model_reloads", "Attempts to replace the model.", ["result"], registry=registry
        )
        self.model = Info("pygmbr_model", "The model that is being served.", registry=registry)
