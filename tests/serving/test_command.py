import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from pygmbr import PygmbrError, fit, models
from pygmbr.cli.recommend import main
from pygmbr.serving import spark_session
from tests.serving.helpers import FAST_TRAINING, create_frame


def test_subprocess_preserves_ids_and_paths(visited, tmp_path):
    visited.save(tmp_path / "dt=1/modèle [a]")
    (tmp_path / "to day.csv").write_text("user_id,item_id,event_type\n007,i1,cart\n")
    (tmp_path / "deny.txt").write_text("i2\ni3\n")
    users = ["u1", "007", "1e3", "1.10", "null"]
    arguments = ["model_dir=dt=1/modèle [a]", f"users=[{','.join(users)}]", "events=to day.csv"]
    arguments += ["deny=deny.txt", "k=4", "output=é=1/r.parquet"]
    subprocess.run([sys.executable, "-m", "pygmbr.recommend", *arguments], cwd=tmp_path, check=True)
    expected = visited.recommend(users, 4, create_frame([("007", "i1", "cart")]), deny=["i2", "i3"])
    assert pq.read_table(tmp_path / "é=1/r.parquet").equals(expected)
    assert len(list(tmp_path.iterdir())) == 4


def test_prints_table_without_output(run_command, visited, capsys):
    run_command(users="u1", k=2)
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header == ["user", "item", "rank", "score", "source"]
    assert [row[1] for row in rows] == visited.recommend("u1", 2)["item"].to_pylist()


@pytest.mark.parametrize(
    "expression",
    ["category = 'sofa' and price < 250", "\"price\" > 50 and category in ('sofa', 'desk')"],
)
def test_command_matches_library(shop, tmp_path, monkeypatch, expression):
    monkeypatch.chdir(tmp_path)
    shop.save("model")
    options = {"k": 5, "filter": expression, "group_by": "category", "max_per_group": 3}
    common = ["recommend", "model_dir=model", *(f"{name}={v}" for name, v in options.items())]
    for arguments, expected in (
        (["exclude=[view,cart]"], shop.recommend(exclude=["view", "cart"], **options)),
        (["items=[i3,i30]"], shop.find_similar_items(["i3", "i30"], **options)),
        (
            ["relation=bought_together"],
            shop.find_similar_items(relation="bought_together", **options),
        ),
    ):
        output = f"{arguments[0][0]}.parquet"
        monkeypatch.setattr(sys, "argv", [*common, *arguments, f"output={output}"])
        main()
        assert len(expected) and pq.read_table(output).equals(expected)


def test_prints_titles(run_command, shop, capsys):
    shop.save("model")
    run_command(items="i30", allow=["i6"])
    header, row = capsys.readouterr().out.splitlines()
    assert header.split() == ["query_item", "item", "title", "rank", "score"]
    assert row.split()[:4] == ["i30", "i6", "Glass", "no6"]


def test_similar_items_replace_only_similar_items(run_command):
    for _ in range(2):
        run_command(items="i1", output="similar.csv")
    with pytest.raises(PygmbrError, match="not an earlier output"):
        run_command(output="similar.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_dir": None}, "add model_dir="),
        ({"model_dir": "nowhere"}, "No saved model at nowhere"),
        ({"items": "i1", "users": "u1"}, "users applies to users' lists"),
        ({"relation": "similar", "exclude": ["view"]}, "exclude applies to users' lists"),
        ({"relation": "related"}, "similar or bought_together"),
        ({"engine": "flink"}, "local or spark"),
        ({"output": "recs.xlsx"}, r"\.parquet or \.csv"),
        ({"output": "s3://bucket/recs.parquet"}, "s3: URI"),
        ({"output": "dbfs:/recs.csv"}, "dbfs: URI"),
        ({"events": "absent.csv"}, "events: No file at 'absent.csv'"),
        ({"deny": "absent.txt"}, "deny: No file at"),
        ({"users": "u1,u2"}, r"users=\[a,b\]"),
        ({"spark": {"master": "local"}}, "Add engine=spark"),
        ({"engine": "spark"}, "Set output="),
        ({"engine": "spark", "output": "model"}, "not an earlier output"),
        ({"engine": "spark", "output": "model/model.json"}, "not an earlier output"),
    ],
)
def test_invalid_options_raise(run_command, options, message):
    with pytest.raises(PygmbrError, match=message):
        run_command(**options)


def test_missing_spark_extra_raises(run_command, monkeypatch):
    monkeypatch.setattr(spark_session, "find_spec", lambda name: None)
    with pytest.raises(PygmbrError, match=r"pip install '\.\[spark\]'"):
        run_command(engine="spark", output="recs")


@pytest.mark.parametrize("text", ['"{}"\n"{}"\n', "{}\tteapot\n{}\tred mug\n", " {} \r\n{}"])
def test_deny_file_removes_items(run_command, visited, text):
    items = visited.recommend("u1", k=5)["item"].to_pylist()
    Path("deny.txt").write_text(text.format(*items))
    run_command(users="u1", k=3, deny="deny.txt", output="recs.parquet")
    assert pq.read_table("recs.parquet")["item"].to_pylist() == items[2:]


def test_imports_model_class_only_when_passed(run_command, split, monkeypatch):
    Path("reversed_models.py").write_text(
        "import pygmbr\n"
        "class Reversed(pygmbr.Popularity):\n"
        "    def score(self, encoding, users):\n"
        "        return -super().score(encoding, users)\n"
    )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        patch.setattr(models, "_defined_classes", {})
        fitted = fit("reversed_models.Reversed", split, **FAST_TRAINING)
        fitted.save("model")
        # The state of a new process.
        del sys.modules["reversed_models"]
        models._defined_classes.clear()
        with pytest.raises(PygmbrError, match=r"model_class=reversed_models\.Reversed"):
            run_command()
        assert "reversed_models" not in sys.modules
        run_command(model_class="reversed_models.Reversed", output="recs.parquet")
        del sys.modules["reversed_models"]
    assert pq.read_table("recs.parquet").equals(fitted.recommend())


def test_embedding_model_is_served_without_heavy_imports(lightgcn, tmp_path):
    lightgcn.save(tmp_path)
    code = "import sys, pygmbr.recommend as command; command.main(); print(*sys.modules)"
    command = [sys.executable, "-c", code, f"model_dir={tmp_path}", "users=[u1]"]
    *rows, modules = subprocess.check_output(command, text=True).splitlines()
    assert [row.split()[1] for row in rows[1:]] == lightgcn.recommend("u1")["item"].to_pylist()
    unexpected = {"torch_geometric", "torch._dynamo", "pygmbr.training", "duckdb", "scipy", "wandb"}
    assert unexpected.isdisjoint(modules.split())
