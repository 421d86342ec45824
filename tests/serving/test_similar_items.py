import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from pygmbr import PygmbrError, add_item_attributes, fit, load, split_events
from tests.helpers import create_events
from tests.serving.helpers import FAST_TRAINING, ROWS, list_items


@pytest.mark.parametrize("relation", ["similar", "bought_together"])
def test_matches_ranker_after_saving(recommender, relation, tmp_path):
    recommender.save(tmp_path)
    table = load(tmp_path).find_similar_items(["i3 ", "unknown", "i3", "i1"], 4, relation)
    ids = recommender.items.ids.to_pylist()
    queries = torch.tensor([ids.index("i3"), ids.index("i1")])
    items, scores = recommender.ranker.rank_similar_items(queries, 4, relation)
    expected = [
        {"query_item": query, "item": ids[item], "rank": rank, "score": pytest.approx(score)}
        for query, *row in zip(["i3", "i1"], items.tolist(), scores.tolist(), strict=True)
        for rank, (item, score) in enumerate(zip(*row, strict=True), start=1)
        if item >= 0
    ]
    assert expected and table.to_pylist() == expected


def test_defaults_to_whole_catalog(shop):
    table = shop.find_similar_items(k=2)
    assert set(table["query_item"].to_pylist()) == {f"i{n}" for n in range(33)}
    assert shop.find_similar_items([]).schema == table.schema
    assert not len(shop.find_similar_items("i30", relation="bought_together"))
    with pytest.raises(PygmbrError, match="similar or bought_together"):
        shop.find_similar_items("i1", relation="related")


@pytest.mark.parametrize(
    ("create_value", "expected"),
    [
        (lambda n: f"group{n % 10}", {0, 10, 20}),
        (lambda n: f"({'Oak' if n % 10 == 0 else 'steel'}) table, model{n}", {0, 10, 20}),
        (lambda n: ["all", f"tag{n % 10}"], {0, 10, 20}),
        (lambda n: 1.5 * n, {28, 29}),
    ],
)
def test_new_item_gets_items_with_similar_attributes(create_value, expected):
    rows = [{"item": f"i{n}", "value": create_value(n), "empty": None} for n in range(31)]
    events = add_item_attributes(create_events(ROWS), pa.Table.from_pylist(rows))
    model = fit("popularity", split_events(events), **FAST_TRAINING)
    actual = list_items(model.find_similar_items("i30", k=len(expected)))
    assert set(actual) == {f"i{n}" for n in expected}
    popularity = model.ranker.popularity[model.items.lookup_indices(actual)]
    assert (popularity.diff() <= 0).all()


def test_exported_inner_products_are_the_scores(lightgcn, tmp_path):
    vectors = {}
    for node_type in ("item", "item", "user"):
        lightgcn.export_embeddings(path := tmp_path / f"{node_type}.parquet", node_type)
        vectors |= {row[node_type]: row["embedding"] for row in pq.read_table(path).to_pylist()}
    for row in lightgcn.recommend(k=3).to_pylist():
        product = np.dot(vectors[row["user"]], vectors[row["item"]])
        assert product == pytest.approx(row["score"], abs=1e-5)


def test_funnel_exports_item_vectors_only(split, tmp_path):
    model = fit("funnel", split, **FAST_TRAINING)
    model.export_embeddings(tmp_path / "items.parquet")
    assert (
        pq.read_table(tmp_path / "items.parquet")["item"].to_pylist() == model.items.ids.to_pylist()
    )
    with pytest.raises(PygmbrError, match="no user embeddings"):
        model.export_embeddings(tmp_path / "users.parquet", "user")


def test_invalid_export_raises_and_keeps_other_files(lightgcn, visited, tmp_path):
    path = tmp_path / "items.parquet"
    with pytest.raises(PygmbrError, match="visited has no item embeddings"):
        visited.export_embeddings(path)
    with pytest.raises(PygmbrError, match=r"\.parquet file"):
        lightgcn.export_embeddings(tmp_path / "items.csv")
    pq.write_table(pa.table({"item": ["i1"], "title": ["Sofa"]}), path)
    with pytest.raises(PygmbrError, match="not an earlier output"):
        lightgcn.export_embeddings(path)
    assert pq.read_table(path).column_names == ["item", "title"]
