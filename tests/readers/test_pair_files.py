import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pygmbr.data.events import Part
from pygmbr.errors import PygmbrError
from pygmbr.readers.pair_directory import find_pair_files
from pygmbr.readers.pair_files import read_pair_files


def read_pairs(directory, content, **options):
    (directory / "buy.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_pair_files({"buy": directory / "buy.txt"}, "buy", **options)


def list_pairs(events):
    users, items = events.users.ids.take(events.user), events.items.ids.take(events.item)
    return list(zip(users.to_pylist(), items.to_pylist(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "007 1\n7 b2",
        "\ufeff007 1\r\n\r\n7 b2\r",
        "  007\t1  \n \n7\u00a0b2\n\n",
        "007, 1,\n,,\n7;b2\n",
        '"007","1"\n"7"|"b2"\n',
        "user item\n007 1\n7 b2\n",
        "\ufeffUser ID,Item ID\r\n007,1\r\n\ufeffUser ID,Item ID\r\n7,b2\r\n",
        "Export 2024\n\nuserId,movieId\n007,1\n7,b2\n",
        "item_id,user_id\n1,007\nb2,7\n",
        "user item\n---- ----\n007 1\n7 b2\n",
        "007 1.0\n7.0 b2\n",
        "007 1\nuser item\n7 b2\n",
        "007 1\nNA 5\n7 b2\n",
        "\nkunde artikel\n007 1\n7 b2\n",
    ],
)
def test_format_variants_give_equal_pairs(tmp_path, content):
    assert list_pairs(read_pairs(tmp_path, content)) == [("007", "1"), ("7", "b2")]


def test_ids_without_digits_are_not_a_header(tmp_path):
    expected = [("ann", "tea"), ("zoë", "jam")]
    assert list_pairs(read_pairs(tmp_path, "ann tea\nzoë jam\n")) == expected
    with_header = read_pairs(tmp_path, "user_id item_id\nann tea\nzoë jam\n")
    assert list_pairs(with_header) == expected
    assert "user_id item_id" in with_header.notes[0]
    assert len(read_pairs(tmp_path, "user-ann item-tea\nuser-bob item-jam\n")) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2\r\n\n3\n", r"buy.txt, line 3: .* 1 field"),
        ("user item\n1 2\n3 4 5\n", r"buy.txt, line 3: .* 3 field.*'3 4 5'"),
        ("1,2\n,4\n", "line 2"),
        ("Export 2024\n1 2\n", "line 1: cannot tell"),
        ("1 2\n".encode("utf-16"), "not UTF-8"),
        ("1 1.23457E+11\n", "lost digits"),
        ("", "holds no pairs"),
        ("user item\n", "holds no pairs"),
    ],
)
def test_malformed_file_raises(tmp_path, content, message):
    with pytest.raises(PygmbrError, match=message):
        read_pairs(tmp_path, content)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(0, 20).map(str), max_size=5), max_size=8))
def test_adjacency_lists_match_reference_parser(tmp_path_factory, lines):
    lines = [*lines, ["1", "2"]]
    text = "\n".join(map(" ".join, lines))
    events = read_pairs(tmp_path_factory.mktemp("lists"), text, adjacency=True)
    assert list_pairs(events) == [(line[0], item) for line in lines for item in line[1:]]


def test_file_names_set_parts_and_behaviors(tmp_path):
    texts = {"View": "1 1\n", "cart": "", "buy": "1 2\n1 3\n", "valid": "1 3\n", "test": "2 4\n"}
    for name, text in texts.items():
        (tmp_path / f"{name}.txt").write_text(text)
    (tmp_path / "._buy.txt").write_bytes(b"\xff")
    events = read_pair_files(find_pair_files(tmp_path), "buy")
    names = [events.behaviors[code] for code in events.behavior]
    assert sorted(zip(list_pairs(events), names, events.part, strict=True)) == [
        (("1", "1"), "view", Part.TRAIN),
        (("1", "2"), "buy", Part.TRAIN),
        (("1", "3"), "buy", Part.TRAIN),
        (("1", "3"), "buy", Part.VALIDATION),
        (("2", "4"), "buy", Part.TEST),
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["buy"], "needs test.txt"),
        (["test"], "at least one"),
        (["buy", "test", "valid", "validation"], "both valid.txt and validation.txt"),
    ],
)
def test_incomplete_or_ambiguous_directory_raises(tmp_path, names, message):
    for name in names:
        (tmp_path / f"{name}.txt").write_text("1 1\n")
    with pytest.raises(PygmbrError, match=message):
        find_pair_files(tmp_path)
