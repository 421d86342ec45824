from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pygmbr import PygmbrError, Visited, find_similar_items_on_spark, fit, recommend_on_spark
from pygmbr.serving.spark_output import write_spark_output
from pygmbr.serving.spark_session import open_spark_session
from tests.serving.helpers import FAST_TRAINING, ExplainingPopularity, create_frame

pytestmark = pytest.mark.extras

EVENTS = create_frame([("007", "i1", "buy"), ("007", "i7", "view"), ("u1", "i2", "buy")])


def assert_same_rows(actual, expected):
    order = [(expected.column_names[0], "ascending"), ("rank", "ascending")]
    actual, expected = actual.sort_by(order), expected.sort_by(order)
    assert actual.drop("score").to_pylist() == expected.drop("score").to_pylist()
    assert actual["score"].to_pylist() == pytest.approx(expected["score"].to_pylist(), abs=1e-6)


@pytest.fixture(autouse=True)
def set_environment(monkeypatch, pytestconfig):
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    # Workers import the module that defines a model.
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))


@pytest.mark.parametrize("master", ["local[2]", "local-cluster[2,1,1024]"])
def test_matches_local_engine(master, visited, lightgcn, tmp_path):
    request = {"k": 4, "events": EVENTS, "allow": [f"i{n}" for n in range(20)], "deny": "i3"}
    ids = ["u1", "007", "é", "u2 ", " u1"]
    with open_spark_session(master) as spark:
        users = spark.createDataFrame(pa.table({"a.b": range(len(ids)), "User ID": ids}))
        for model in (visited, lightgcn):
            model.save(tmp_path)
            assert_same_rows(recommend_on_spark(tmp_path, spark=spark).toArrow(), model.recommend())
            actual = recommend_on_spark(model, users, **request).toArrow()
            assert_same_rows(actual, model.recommend(ids, **request))


def test_restrictions_and_similar_items_match_local_engine(shop, run_command):
    options = {"k": 5, "filter": "price < 250", "group_by": "category", "max_per_group": 2}
    with open_spark_session("local[2]") as spark:
        actual = recommend_on_spark(shop, exclude=["view"], **options).toArrow()
        assert_same_rows(actual, shop.recommend(exclude=["view"], **options))
        items = spark.createDataFrame(pa.table({"item": ["i3", "i30 ", "unknown"]}))
        actual = find_similar_items_on_spark(shop, items, **options).toArrow()
        assert_same_rows(actual, shop.find_similar_items(["i3", "i30"], **options))
    shop.save("model")
    options["relation"] = "bought_together"
    run_command(engine="spark", spark={"master": "local[1]"}, output="related", **options)
    assert_same_rows(pq.read_table("related"), shop.find_similar_items(**options))


def test_only_successful_job_replaces_output(visited, tmp_path):
    output = str(tmp_path / "ré cs=1")
    with (
        pytest.raises(PygmbrError, match=r"The Spark job failed: .*user in the DataFrame is null"),
        open_spark_session("local[2]") as spark,
    ):
        write_spark_output(recommend_on_spark(visited, ["u1"]), output)
        assert write_spark_output(recommend_on_spark(visited, []), output) == 0
        assert write_spark_output(recommend_on_spark(visited, spark.range(3)), output) == 30
        with pytest.raises(PygmbrError, match="not boolean"):
            recommend_on_spark(visited, spark.sql("select true as user"))
        null_user = spark.sql("select string(null) as user")
        write_spark_output(recommend_on_spark(visited, null_user), output)
    assert_same_rows(pq.read_table(output), visited.recommend([0, 1, 2]))
    assert len(list(tmp_path.iterdir())) == 1


def test_command_writes_directory_with_explanations(run_command, split, tmp_path):
    model = fit(ExplainingPopularity(), split, **FAST_TRAINING)
    model.save("model")
    request = {"k": 3, "events": EVENTS, "deny": ["i4"], "explain": True}
    run_command(
        engine="spark", spark={"master": "local[1]"}, output=f"file:{tmp_path}/recs", **request
    )
    assert_same_rows(pq.read_table("recs"), model.recommend(**request))


def test_workers_use_local_class(split):
    class Reversed(Visited):
        def score(self, encoding, users):
            return -super().score(encoding, users)

    model = fit(Reversed(), split, **FAST_TRAINING)
    with open_spark_session("local[1]") as spark:
        users = spark.sql("select double(7) as user")
        assert_same_rows(recommend_on_spark(model, users).toArrow(), model.recommend(7))


def test_uri_with_one_slash_reaches_hadoop(run_command, recwarn):
    with pytest.raises(PygmbrError, match='No FileSystem for scheme "dbfs"'):
        run_command(engine="spark", spark={"master": "local[1]"}, users="u1", output="dbfs:/recs")
    assert not list(Path().glob("dbfs*"))
    assert not [warning for warning in recwarn if "pandas" in str(warning.message)]


def test_workers_use_configured_interpreter(visited):
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    with (
        builder.config("spark.pyspark.python", "/missing/python").getOrCreate(),
        pytest.raises(Exception, match="/missing/python"),
    ):
        recommend_on_spark(visited, "u1").collect()


def test_missing_java_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(PygmbrError, match="Install Java 17"), open_spark_session(None):
        pass
