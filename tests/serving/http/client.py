"""A client of a server that a test has started on loopback."""

import time

import requests
from prometheus_client.parser import text_string_to_metric_families

RECOMMENDATIONS, SIMILAR_ITEMS = "/v1/recommendations", "/v1/similar-items"


class Client(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=120, **options)

    def get_version(self):
        return self.get("/healthz").json()["version"]

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def list_items(response):
    assert response.status_code == 200, response.text
    return [entry["item"] for entry in response.json()["items"]]
