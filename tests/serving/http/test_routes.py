"""The server's lists, errors and access control, over loopback."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import validate

from pygmbr.serving.http import batching
from pygmbr.serving.http.schemas import MAX_BODY_BYTES, RecommendationRequest, SimilarItemsRequest
from pygmbr.serving.http.scoring import find_similar_batch, recommend_batch
from pygmbr.serving.recommender import Recommender
from tests.serving.http.client import RECOMMENDATIONS, SIMILAR_ITEMS, Client, list_items

JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.fixture
def items(shop_split):
    return shop_split.events.items.ids.to_pylist()


@pytest.fixture
def users(shop_split):
    return shop_split.events.users.ids.to_pylist()


@pytest.fixture
def list_options(items):
    return [
        {},
        {"k": 3, "deny": items[:20]},
        {"allow": [*items[5:12], "unknown"]},
        {"filter": "category = 'sofa' and price < 500"},
        {"group_by": "category", "max_per_group": 1},
    ]


def assert_equal_lists(response, table):
    assert list_items(response) == table["item"].to_pylist() != []
    scores = [entry["score"] for entry in response.json()["items"]]
    assert scores == pytest.approx(table["score"].to_pylist(), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", ["funnel", "mfbpr"])
def test_concurrent_lists_match_library(
    name, start_server, shop_models, users, items, list_options
):
    client, recommender = start_server(name), shop_models[name]
    events = [{"item": item, "behavior": "view"} for item in [*items[:3], "new"]]
    timed = [{"item": items[4], "behavior": "cart", "time": "2027-01-04T09:30:00Z"}]
    histories = [{"user": users[0]}, {"user": "guest"}, {"events": events}]
    histories += [{"user": users[1], "events": timed}, {"events": events, "exclude": ["view"]}]
    bodies = [history | options for history in histories for options in list_options]

    def post_body(body):
        with Client(client.url) as other:
            return other.post(RECOMMENDATIONS, json=body)

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(post_body, bodies))
    for body, response in zip(bodies, responses, strict=True):
        table = recommender.recommend_for_session(**({"events": []} | body))
        assert_equal_lists(response, table)
        assert response.json()["source"] == table["source"][0].as_py()
    assert_equal_lists(responses[0], recommender.recommend(users[0]))
    assert client.get_metric("pygmbr_batch_size_sum") == len(bodies)

    for relation in "similar", "bought_together":
        for options in list_options:
            body = {"relation": relation, **options}
            response = client.post(SIMILAR_ITEMS, json={"item": items[0], **body})
            expected = recommender.find_similar_items([items[0]], **body)
            assert list_items(response) == expected["item"].to_pylist()
    assert list_items(client.post(SIMILAR_ITEMS, json={"item": items[0]}))
    assert list_items(client.post(SIMILAR_ITEMS, json={"item": "unknown"})) == []


def test_explanation_matches_library_and_empty_options_restrict_nothing(
    start_server, shop_models, users
):
    body = {"user": users[0], "events": [], "allow": [], "deny": [], "filter": "", "explain": True}
    listed = start_server().post(RECOMMENDATIONS, json=body).json()["items"]
    expected = shop_models["funnel"].recommend(users[0], explain=True)
    for name in "item", "behaviors", "via":
        assert [entry[name] for entry in listed] == expected[name].to_pylist()


def test_invalid_request_fails_alone_in_its_batch(shop_models, users, items):
    recommender = shop_models["funnel"]
    bodies = [{"item": items[0]}, {"item": f" {items[1]}"}, {"item": "unknown"}, {"item": items[0]}]
    requests = [SimilarItemsRequest(**body) for body in bodies]
    *results, error = find_similar_batch(
        recommender, [*requests, SimilarItemsRequest(item=items[0], filter="?")]
    )
    for body, result in zip(bodies, results, strict=True):
        expected = recommender.find_similar_items([body["item"].strip()])["item"].to_pylist()
        assert [entry["item"] for entry in result["items"]] == expected
    assert error.parameter == "filter"
    requests = [RecommendationRequest(user=users[0], filter=text) for text in ("?", "")]
    error, result = recommend_batch(recommender, requests)
    assert (error.parameter, len(result["items"])) == ("filter", 10)


def test_invalid_input_names_its_field(start_server, items):
    client, view = start_server("mfbpr"), {"item": items[0], "behavior": "view"}
    cases = [
        ({}, []),
        ({"user": "u", "k": 0}, ["k"]),
        ({"user": "u", "k": 1001}, ["k"]),
        ({"user": "u", "k": True}, ["k"]),
        ({"user": 1.5}, ["user"]),
        ({"user": "\ud800"}, ["user"]),
        ({"user": "u", "filters": "price < 5"}, ["filters"]),
        ({"user": "u", "filter": "prize < 5"}, ["filter"]),
        ({"user": "u", "deny": ["a", None]}, ["deny", 1]),
        ({"user": "u", "allow": ["a"] * 10_001}, ["allow"]),
        ({"user": "u", "exclude": ["viewed"]}, ["exclude"]),
        ({"user": "u", "group_by": "brand", "max_per_group": 1}, ["group_by"]),
        ({"user": "u", "explain": True}, ["explain"]),
        ({"events": [view] * 1001}, ["events"]),
        ({"events": [view, {"behavior": "view"}]}, ["events", 1, "item"]),
        ({"events": [view, view | {"behavior": "veiw"}]}, ["events", 1, "behavior"]),
        ({"events": [view | {"time": "soon"}]}, ["events", 0, "time"]),
        ({"events": [view | {"time": float("nan")}]}, ["events", 0, "time"]),
    ]
    for body, location in cases:
        response = client.post(RECOMMENDATIONS, data=json.dumps(body), headers=JSON_HEADERS)
        locations = [detail["loc"] for detail in response.json()["detail"]]
        assert (response.status_code, locations) == (422, [["body", *location]])


def test_malformed_and_oversized_bodies_are_rejected(start_server):
    client, padding = start_server(), b" " * (MAX_BODY_BYTES - 12)
    cases = [
        (b"{", 422),
        (b"\xff", 400),
        (b"[" * 500_000, 400),
        (b'{"user":"u"}' + padding, 200),
        (b'{"user":"u"} ' + padding, 413),
        (iter([b'{"user":"u"} ', padding]), 413),
    ]
    for data, status in cases:
        assert client.post(RECOMMENDATIONS, data=data, headers=JSON_HEADERS).status_code == status
    response = client.post(RECOMMENDATIONS, data=b'{"user":"u"}')
    assert response.status_code == 415
    assert response.json()["detail"][0]["loc"] == ["header", "content-type"]


def test_full_queue_gives_503(start_server, monkeypatch):
    monkeypatch.setattr(batching, "MAX_QUEUE_LENGTH", 0)
    response = start_server().post(RECOMMENDATIONS, json={"user": "u"})
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")


def test_token_protects_lists_and_metrics(start_server):
    client = start_server(token="test-token")
    cases = {None: 401, "Bearer other": 401, "Bearer é": 401, "Basic test-token": 401}
    for authorization, status in (cases | {"bearer test-token": 200}).items():
        client.headers["Authorization"] = authorization
        assert client.post(RECOMMENDATIONS, json={"user": "u"}).status_code == status
        assert client.post(SIMILAR_ITEMS, json={"item": "i"}).status_code == status
        assert client.get("/metrics").status_code == status
    del client.headers["Authorization"]
    assert client.get("/healthz").ok and client.get("/docs").ok
    schema = client.get("/openapi.json").json()
    (scheme,) = schema["paths"][RECOMMENDATIONS]["post"]["security"][0]
    assert schema["components"]["securitySchemes"][scheme]["scheme"] == "bearer"


def test_server_without_token_rejects_other_host_headers(start_server):
    client = start_server()
    for host, status in {
        "localhost:80": 200,
        "[::1]:80": 200,
        "shop.invalid": 403,
        "[": 403,
    }.items():
        response = client.post(RECOMMENDATIONS, json={"user": "u"}, headers={"Host": host})
        assert response.status_code == status


def test_failure_gives_500_and_is_logged_without_ids(start_server, monkeypatch, log_capture):
    def raise_key_error(self, queries):
        raise KeyError(queries[0].user)

    client = start_server()
    monkeypatch.setattr(Recommender, "recommend_for_sessions", raise_key_error)
    response = client.post(RECOMMENDATIONS, json={"user": "private-id"})
    assert response.status_code == 500
    assert "KeyError" in log_capture.text and "raise_key_error" in log_capture.text
    assert "private-id" not in log_capture.text + response.text


@pytest.mark.parametrize("path", [RECOMMENDATIONS, SIMILAR_ITEMS])
@pytest.mark.parametrize("name", ["funnel", "mfbpr"])
def test_generated_requests_get_documented_responses(name, path, start_server, users, items):
    client = start_server(name)
    document = client.get("/openapi.json").json()
    operation = document["paths"][path]["post"]

    def get_schema(body):
        return body["content"]["application/json"]["schema"] | {
            "components": document["components"]
        }

    # Generated text is never a known id, column or behavior, so bodies with those are mixed in.
    item = st.sampled_from([*items[:5], "new"])
    event = st.fixed_dictionaries(
        {"item": item, "behavior": st.sampled_from(["view", "cart", "buy"])},
        optional={
            "time": st.integers() | st.floats() | st.datetimes().map(str),
            "rating": st.floats(),
        },
    )
    history = {"events": st.lists(event, max_size=4), "user": st.sampled_from([*users[:3], 7])}
    known = st.fixed_dictionaries(
        {"item": item} if path == SIMILAR_ITEMS else history | {"explain": st.booleans()},
        optional={
            "k": st.integers(1, 1000),
            "allow": st.lists(item),
            "deny": st.lists(item),
            "filter": st.sampled_from(["price < 0", "category like 's%'"]),
        },
    )
    conforming = from_schema(get_schema(operation["requestBody"]))
    merged = st.builds(dict.__or__, conforming, known)
    statuses = set()

    @given(conforming | known | merged | from_schema({}))
    @settings(
        max_examples=60,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    def check_response(body):
        response = client.post(path, data=json.dumps(body), headers=JSON_HEADERS)
        assert response.status_code < 500
        validate(response.json(), get_schema(operation["responses"][str(response.status_code)]))
        statuses.add(response.status_code)

    check_response()
    assert statuses == {200, 422}
