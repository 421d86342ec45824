"""Reading `dataset.items`, and what a split and its graphs do with the attributes."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pygmbr
from pygmbr.cli.run import STRING_OPTIONS
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.attribute_types import convert_column
from pygmbr.readers.errors import ReadError

LOG = "user,item\nu1,1\nu1,2\nu1,3\nu2,1\nu2,2\nu2,4\n"
CSV = """item_id,title,price,added,in_stock
1,"Sofa, red",1299.5,2024-01-31,true
2,Lamp,,2024-02-01,false
9,Café table,80,,true
"""
EXPECTED = {
    "1": {
        "title": "Sofa, red",
        "price": 1299.5,
        "added": datetime(2024, 1, 31, tzinfo=UTC),
        "in_stock": True,
    },
    "2": {
        "title": "Lamp",
        "price": None,
        "added": datetime(2024, 2, 1, tzinfo=UTC),
        "in_stock": False,
    },
    "9": {"title": "Café table", "price": 80, "added": None, "in_stock": True},
}
RECORDS = [{"item_id": int(item), **values} for item, values in EXPECTED.items()]


@pytest.fixture(autouse=True)
def write_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "events.csv").write_text(LOG)


def write_items(text, encoding="utf-8"):
    Path("items.csv").write_bytes(text.encode(encoding))
    return "items.csv"


def read_items(source, **options):
    return pygmbr.add_item_attributes(pygmbr.read_events("events.csv"), source, **options)


def get_rows(events):
    return {row.pop("item"): row for row in events.item_attributes.to_arrow().to_pylist()}


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeffProduct export\r\n\r\n" + CSV.replace("\n", "\r\n") + ",,,,\r\n",
        CSV + CSV,
        "Item ID;title;price;added;in_stock\n1.0;Sofa, red;1.299,50 €;31.01.2024;TRUE\n"
        "2 ;Lamp ;#N/A;01.02.2024;FALSE\n9;Café table;80,00 €;NULL;TRUE\n;Total;1379,5;;\n",
        ',id,title,price,added,in_stock\n0,1,"Sofa, red","$1,299.50",1/31/2024,yes\n'
        "1,2,Lamp,NA,2/1/2024,no\n2,9,Café table,$80.00,NA,yes\n",
        "item_id:token\ttitle:token_seq\tprice:float\tadded\tin_stock\n"
        "1\tSofa, red\t1299.5\t2024-01-31\ttrue\n2\tLamp\t\t2024-02-01\tfalse\n"
        "9\tCafé table\t80\t\ttrue\n",
        json.dumps(RECORDS, default=str),
        'item_id, title, price, added, in_stock\n,,USD,,\n1,"Sofa, red", 1299.5, 2024-01-31, true\n'
        "2, Lamp, #DIV/0!, 2024-02-01, false\n9, Café\xa0table, ８０, , true\n"
        "Total, , 1379.5, , \n",
    ],
    ids=["clean", "title", "concatenated", "european", "american", "recbole", "json", "typed"],
)
def test_layouts_give_equal_attributes(text):
    assert get_rows(read_items(write_items(text))) == EXPECTED


def test_typed_sources_give_equal_attributes():
    pq.write_table(pa.Table.from_pylist(RECORDS), "items.parquet")
    for source in "items.parquet", pd.DataFrame(RECORDS).set_index("item_id"):
        assert get_rows(read_items(source)) == EXPECTED


def test_directory_of_files_with_different_columns():
    Path("items").mkdir()
    Path("items/a.csv").write_text("item,price\n1,5\n")
    Path("items/b.csv").write_text("brand,item,price\nAcme,9,2.5\n")
    assert get_rows(read_items("items")) == {
        "1": {"price": 5, "brand": None},
        "9": {"price": 2.5, "brand": "Acme"},
    }


def test_differing_rows_of_an_item_become_lists():
    text = "item,title,price\n1,Sofa,9\n2,Lamp,\n1,Sofa,5\n1,,9.0\n3,Bed,7\n"
    assert get_rows(read_items(write_items(text))) == {
        "1": {"title": "Sofa", "price": [9, 5]},
        "2": {"title": "Lamp", "price": None},
        "3": {"title": "Bed", "price": [7]},
    }


def test_nested_values_become_dotted_columns_and_lists():
    records = [
        {"item": 1, "size": {"width": 2}, "tags": ["a", "b"], "vector": [0.5]},
        {"item": 2, "size": None, "tags": [], "vector": [0.1]},
    ]
    events = read_items(pa.Table.from_pylist(records))
    assert get_rows(events) == {
        "1": {"size.width": 2, "tags": ["a", "b"]},
        "2": {"size.width": None, "tags": None},
    }
    assert "'vector'" in events.notes[-1]


@pytest.mark.parametrize(
    ("texts", "has_decimal_comma", "expected"),
    [
        (["007", "12"], False, ["007", "12"]),
        (["1,299", "12"], False, ["1,299", "12"]),
        (["1,299", "12"], True, [1.299, 12]),
        (["1.299", "12"], True, ["1.299", "12"]),
        (["1.299", "12"], False, [1.299, 12]),
        (["1,299", "1,299,000", "-"], False, [1299, 1299000, None]),
        (["−1", "($2.50)", "3-"], False, [-1, -2.5, -3]),
        (["$5", "€5"], False, ["$5", "€5"]),
        (["12345678901234567"], False, ["12345678901234567"]),
        (["01/02/2024"], False, ["01/02/2024"]),
        (["none", "red"], False, ["none", "red"]),
    ],
)
def test_converts_only_unambiguous_columns(texts, has_decimal_comma, expected):
    column = convert_column(pa.array(texts, pa.large_string()), has_decimal_comma)
    assert column.to_pylist() == expected


def test_id_column_is_found_by_its_values_or_by_option():
    assert get_rows(read_items(write_items("id,item\n1,Sofa\n"))) == {"1": {"item_2": "Sofa"}}
    source = write_items("sku,product_id\n1,2\n")
    with pytest.raises(ReadError, match=r"several columns.*dataset\.item_id_column"):
        read_items(source)
    assert get_rows(read_items(source, id_column="sku")) == {"1": {"product_id": 2}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,price\n1,5\n1.23457E+11,6\n", "line 3: .*lost digits"),
        ("item,price\n1,5\n2,6,7\n3,8\n", "line 3: expected 2 columns"),
        ("item,price\nx,5\n", "has none of the log's items"),
        ("1,5\n2,6\n", "found no item column"),
        ("item\n1\n", "no column besides"),
        ("item,price\n", "found no items"),
    ],
)
def test_invalid_table_names_cause(text, message):
    with pytest.raises(ReadError, match=message):
        read_items(write_items(text))


def test_skipped_rows_are_counted():
    events = read_items(
        write_items("item,price\n1,5\n1.23457E+11,6\n2,6,7\n3,8\n"), on_bad_rows="skip"
    )
    assert get_rows(events) == {"1": {"price": 5}, "3": {"price": 8}}
    assert events.notes[-1] == "Dropped 2 of the rows of dataset.items: malformed."


def test_every_kind_of_data_set_takes_attributes():
    Path("pairs").mkdir()
    Path("pairs/buy.txt").write_text("1 1\n1 2\n2 1\n2 3\n")
    Path("pairs/test.txt").write_text("1 3\n")
    source = write_items(CSV, "cp1252")
    for name, path in ("file", "events.csv"), ("folder", "pairs"):
        split = pygmbr.load_dataset(name, path=path, items=source, encoding="cp1252")
        assert get_rows(split.graph().events) == EXPECTED
    item = pygmbr.generate_events(users=30).items.ids[0].as_py()
    split = pygmbr.load_dataset("demo", users=30, items=pa.table({"item": [item], "price": [5]}))
    assert get_rows(split.events) == {item: {"price": 5}}


def test_command_line_keeps_demo_item_count_as_integer():
    assert STRING_OPTIONS.quote_argument("dataset.items=60") == "dataset.items=60"
    assert STRING_OPTIONS.quote_argument("dataset.items=é.csv") == "dataset.items='é.csv'"


def test_fingerprint_covers_attribute_values_in_any_order():
    def compute_fingerprint(text):
        return pygmbr.split_events(read_items(write_items(text))).compute_fingerprint()

    fingerprint = compute_fingerprint("item,a,b\n1,5,x\n2,6,y\n")
    assert fingerprint == compute_fingerprint("b,a,item\ny,6,2\nx,5,1\n")
    assert fingerprint != compute_fingerprint("item,a,b\n1,5,x\n2,7,y\n")


def test_reindex_groups_and_titles():
    attributes = read_items(write_items(CSV)).item_attributes
    attributes = attributes.reindex(Vocabulary(pa.array(["9", "3", "1", "2"], pa.large_string())))
    assert attributes.get_titles().to_pylist() == ["Café table", None, "Sofa, red", "Lamp"]
    assert attributes.encode_groups("in_stock").tolist() == [0, -1, 0, 1]


def test_graph_has_features_only_on_request():
    text = "item,title,price,brand_id\n1,A,30,7\n2,B,10,7\n3,C,,8\n9,D,20,7\n"
    graph = pygmbr.split_events(read_items(write_items(text))).graph(pygmbr.Part.TEST)
    rows = graph.events.items.lookup_indices(["1", "2", "3", "4"])
    expected = [[1, 1, 1], [1 / 3, 1, 1], [0, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(graph.with_item_features()["item"].x[rows], expected)
    assert "x" not in graph["item"]
    with pytest.raises(pygmbr.PygmbrError, match=r"dataset\.items"):
        pygmbr.load_dataset("file", path="events.csv").graph().with_item_features()
