import numpy as np
import pytest
from omegaconf import OmegaConf
from pyarrow import csv

from pygmbr.data.demo import events_table
from pygmbr.data.events import Part
from pygmbr.datasets.registry import load_events
from pygmbr.defaults import list_choices, load_group_defaults
from pygmbr.errors import PygmbrError
from tests.loopback import generate_rating_rows, partition_pairs, publish_dataset, serve_files

ROWS = generate_rating_rows(30, 30)
NAMED = [name for name in list_choices("dataset") if name not in ("demo", "file", "folder")]


def load_with_overrides(name, *overrides, **options):
    config = OmegaConf.create({"dataset": load_group_defaults("dataset", name) | options})
    config.merge_with_dotlist(list(overrides))
    return load_events(OmegaConf.to_container(config.dataset))


def list_rows(events, *extra):
    table = events_table(events).to_pydict()
    ids = (map(int, table[column]) for column in ("user_id", "item_id"))
    return sorted(zip(*ids, table["event_type"], *(c.tolist() for c in extra), strict=True))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PYGMBR_DATA", str(tmp_path))
    with serve_files() as server:
        yield server


@pytest.fixture
def directory(tmp_path):
    for name, text in {"view": "1 1\n", "cart": "1 2\n", "buy": "1 3\n", "test": "1 4\n"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    return tmp_path


@pytest.mark.parametrize("name", list_choices("dataset"))
def test_every_config_has_the_common_keys(name):
    options = load_group_defaults("dataset", name)
    assert options["name"] == name
    assert {"kind", "default_split", "default_protocol"} <= options.keys()


@pytest.mark.parametrize("name", NAMED)
def test_named_sets_are_downloaded_and_read(name, server):
    events = load_with_overrides(name, *publish_dataset(server, name, ROWS))
    options = load_group_defaults("dataset", name)
    assert events.ordered
    if options["kind"] == "pairs":
        parts = {"validation": Part.VALIDATION, "test": Part.TEST}
        assert list(events.behaviors) == options["behaviors"]
        assert list_rows(events, events.part) == sorted(
            (*pair, options["target"][0] if key in parts else key, parts.get(key, Part.TRAIN))
            for key, pairs in partition_pairs(options["files"], ROWS).items()
            for pair in pairs
        )
    else:
        cut = {1: "dislike", 2: "dislike", 3: "neutral", 4: "like", 5: "like"}
        assert events.behaviors == ("dislike", "neutral", "like")
        assert list_rows(events, events.rating) == sorted((u, i, cut[r], r) for u, i, r, _ in ROWS)
        if name == "yelp-small":
            assert events.time is None
        else:
            assert sorted(events.time) == sorted(row[3] * 10**6 for row in ROWS)


def test_download_with_wrong_counts_is_deleted(server, tmp_path):
    overrides = publish_dataset(server, "amazon-music", ROWS)
    with pytest.raises(PygmbrError, match="it has 30 users, not 31"):
        load_with_overrides("amazon-music", *overrides, "dataset.counts.users=31")
    assert list(tmp_path.rglob("*.gz")) == []


def test_only_selected_behaviors_are_downloaded(server):
    events = load_with_overrides(
        "yelp", *publish_dataset(server, "yelp", ROWS), behaviors=["Neutral", "tip", "like"]
    )
    assert events.behaviors == ("neutral", "tip", "like")
    assert "dislike" in events.notes[0]
    assert "neg.txt" not in server.requests


def test_ratings_keep_the_chosen_behaviors(server):
    events = load_with_overrides(
        "yelp-small", *publish_dataset(server, "yelp-small", ROWS), behaviors=["neutral", "like"]
    )
    assert len(events) == sum(row[2] >= 3 for row in ROWS)
    assert "dislike" in " ".join(events.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"behaviors": ["veiw", "buy"]}, "Did you mean 'view'"),
        ({"target": "by"}, "Unknown target 'by'"),
        ({"behaviors": ["view", "cart"]}, "dataset.behaviors must include buy"),
        ({"target": "cart"}, "dataset.target must include buy"),
    ],
)
def test_a_published_split_is_checked_before_any_download(server, options, message):
    with pytest.raises(PygmbrError, match=message):
        load_with_overrides("taobao", url=server.url, **options)
    assert server.requests == []


def test_demo_behaviors_are_chosen_and_reordered():
    whole = events_table(load_with_overrides("demo", users=30)).to_pylist()
    events = load_with_overrides("demo", users=30, behaviors=["buy", "view"])
    assert events.behaviors == ("buy", "view")
    assert events_table(events).to_pylist() == [e for e in whole if e["event_type"] != "cart"]
    assert "generated" in events.notes[0]
    assert "cart" in events.notes[1]


def test_a_file_is_read_with_its_options(tmp_path):
    table = events_table(load_with_overrides("demo", users=30)).rename_columns(
        ["a", "b", "event", "time"]
    )
    csv.write_csv(table, tmp_path / "log.csv")
    columns = ("dataset.columns.user=a", "dataset.columns.item=b")
    events = load_with_overrides("file", *columns, path=str(tmp_path / "log.csv"))
    assert sorted(events_table(events)["user_id"].to_pylist()) == sorted(table["a"].to_pylist())


def test_directory_is_unordered_unless_behaviors_are_listed(directory):
    found = load_with_overrides("folder", path=str(directory))
    assert (set(found.behaviors), found.ordered) == ({"view", "cart", "buy"}, False)
    listed = load_with_overrides("folder", path=str(directory), behaviors=["view", "buy"])
    assert listed.ordered
    assert list_rows(listed, listed.part) == [(1, 1, "view", 0), (1, 3, "buy", 0), (1, 4, "buy", 2)]
    assert "cart" in listed.notes[0]


def test_directory_test_pairs_have_target_behavior(directory):
    events = load_with_overrides("folder", path=str(directory), target="cart")
    assert np.array_equal(events.get_behavior_mask(("cart",))[events.part == Part.TEST], [True])


@pytest.mark.parametrize("name", ["val", "test_buy", "buy.valid", "dev2"])
def test_held_out_file_name_raises(directory, name):
    (directory / f"{name}.txt").write_text("1 5\n")
    with pytest.raises(PygmbrError, match="looks like held-out data"):
        load_with_overrides("folder", path=str(directory))
    assert len(load_with_overrides("folder", path=str(directory), behaviors="buy")) == 2


@pytest.mark.parametrize("name", ["file", "folder"])
def test_missing_path_raises(name):
    with pytest.raises(PygmbrError, match=r"add dataset\.path="):
        load_with_overrides(name)


@pytest.mark.parametrize(("header", "rows"), [("true", 1), ("false", 2)])
def test_the_header_option_reaches_the_reader(tmp_path, header, rows):
    (tmp_path / "log.csv").write_text("ann,tea,buy\nbob,jam,buy\n")
    columns = {"user": 0, "item": 1, "behavior": 2}
    path = str(tmp_path / "log.csv")
    assert (
        len(load_with_overrides("file", f"dataset.header={header}", path=path, columns=columns))
        == rows
    )


@pytest.mark.parametrize("name", ["train", "data_size", "all", "user_list", "item2id", "README"])
def test_metadata_and_copies_are_not_behaviors(directory, name):
    (directory / f"{name}.txt").write_text("1 3\n")
    events = load_with_overrides("folder", path=str(directory))
    assert set(events.behaviors) == {"view", "cart", "buy"}
    assert f"{name}.txt" in events.notes[0]


def test_train_file_is_a_behavior_unless_it_is_a_copy(directory):
    (directory / "buy.txt").rename(directory / "train.txt")
    assert "train" in load_with_overrides("folder", path=str(directory)).behaviors
    (directory / "like.txt").write_text("1 3\n")
    assert "train" not in load_with_overrides("folder", path=str(directory)).behaviors
    assert "train" in load_with_overrides("folder", path=str(directory), target="train").behaviors


def test_text_options_reach_the_pair_reader(directory):
    (directory / "buy.txt").write_bytes("1 é\n1 ?\n1\n".encode("cp1252"))
    options = {"encoding": "cp1252", "null_values": ["?"], "on_bad_rows": "skip"}
    events = load_with_overrides("folder", path=str(directory), **options)
    assert "é" in events.items.ids.to_pylist()
    assert events.dropped_rows == {"malformed": 1, "missing_item": 1}
