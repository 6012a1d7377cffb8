"""Counts and times for Prometheus. No label holds anything that a client chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "promptgraft_requests", "HTTP requests.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "promptgraft_request_seconds",
            "From a request to its reply.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.answers = Counter(
            "promptgraft_answers", "Questions answered.", ["prompt"], registry=registry
        )
        self.batches = Histogram(
            "promptgraft_batch_windows",
            "Windows in a batch.",
            buckets=[2**n for n in range(10)],
            registry=registry,
        )
        self.waiting = Gauge(
            "promptgraft_waiting_questions", "Accepted and not yet answered.", registry=registry
        )
