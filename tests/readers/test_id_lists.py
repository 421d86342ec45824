import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.readers.id_lists import read_id_list
from pygmbr.readers.ids import resolve_ids

ITEMS = Vocabulary(pa.array(["007", "i2", "17"]))


def read_deny_list(value, vocabulary=ITEMS):
    return resolve_ids(read_id_list(str(value), "deny", "item", vocabulary), vocabulary)


@pytest.mark.parametrize(
    "text",
    [
        "007\ni2\n",
        "\ufeffitem_id\r\n 007 \r\n\r\ni2",
        '"007"\n"i2"\n',
        "Blocked items\n\nID\n007\ni2\n",
        "007\tgreen tea\ni2\tkettle\n",
        "green tea,007\nkettle,i2\n",
        "# Blocked\n007\ni2\n",
        "007,tea\ni2\n",
        "007,\ni2,\n,\n",
        "stock;Product ID\n17;007\n;\n0;i2\n",
        'Export\nsku\tnote\n007\t"two\nlines"\ni2\t\n',
        '{"item":"007"}\n{"item":"i2"}\n',
    ],
)
def test_format_variants_give_equal_ids(write_file, text):
    assert read_deny_list(write_file("deny.txt", text)) == ["007", "i2"]


def test_ids_may_contain_separators_and_quotes(write_file):
    titles = ["Tea, green", '"Big" Game', "Tea"]
    path = write_file("deny.txt", "\n".join([*titles, "New, unknown"]))
    assert read_deny_list(path, Vocabulary(pa.array(titles))) == [*titles, "New, unknown"]


def test_parquet_and_empty_files_are_read(write_file, tmp_path):
    pq.write_table(pa.table({"user_id": ["a"], "item_id": [17.0]}), tmp_path / "a.parquet")
    assert read_deny_list(tmp_path / "a.parquet") == ["17"]
    assert read_deny_list(write_file("a.csv", "")) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("007 green tea\n", "line 1: .* among other text"),
        ("x\n'i2'\n", "line 2: .* among other text"),
        ('["007", "i2"]', "among other text|which column"),
        ("007,i2,17\n", "which column"),
        ("a,b\n1,2\n", "which column"),
        ("item,n\n007,2\ni2\n", "line 3: expected 2 columns"),
        ("item,n\n007,2\n,3\n", "line 3: .* empty"),
        ("007".encode("utf-16"), "not UTF-8 text. Save"),
    ],
)
def test_ambiguous_file_raises(write_file, content, message):
    with pytest.raises(PygmbrError, match=message):
        read_deny_list(write_file("deny.txt", content))


def test_single_value_must_be_a_file_or_an_id():
    assert read_deny_list("17.0") == ["17"]
    assert read_id_list("ann@example.com", "users", "user", ITEMS) == ["ann@example.com"]
    for value, role in (("denylist", "item"), ("deny.tx", "item"), ("users.csv", "user")):
        with pytest.raises(PygmbrError, match="No file at"):
            read_id_list(value, "option", role, ITEMS)
