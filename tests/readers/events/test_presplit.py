import pytest

from pygmbr.errors import PygmbrError
from pygmbr.readers.events import read_events

HEADER = "user,item,event,date\n"


@pytest.fixture
def paths(write_file):
    return {
        "source": write_file("train.csv", HEADER + "1,a,view,13/01/2025\n1,a,buy,14/01/2025\n"),
        "validation_path": write_file("valid.csv", HEADER + "1,b,view,01/02/2025\n"),
        "test_path": write_file("test.csv", HEADER + "2,c,buy,01/03/2025\n2,d,new,01/03/2025\n"),
    }


def test_parts_keep_behaviors_and_training_date_order(paths, list_rows, tmp_path):
    for source in (paths["source"], tmp_path):
        events = read_events(**paths | {"source": source})
        assert list_rows(events)[2:] == [
            ("1", "b", "view", 1_738_368_000),
            ("2", "c", "buy", 1_740_787_200),
        ]
        assert (events.part.tolist(), events.behaviors) == ([0, 0, 1, 2], ("buy", "view"))
        assert events.dropped_rows == {"unselected_behavior": 1}
        assert not events.held_out_is_target


def test_held_out_rows_without_behavior_are_target_rows(paths, write_file):
    test_path = write_file("test.csv", "user,item,date\n1,b,01/03/2025\n")
    assert read_events(paths["source"], test_path=test_path).held_out_is_target


def test_merging_a_split_is_noted(paths, tmp_path):
    assert "dataset.test_path" in read_events(tmp_path).notes[-1]


def test_inconsistent_parts_raise(paths, write_file):
    for changes, message in (
        ({"test_path": None}, "requires dataset.test_path"),
        ({"test_path": paths["source"]}, "Every file of dataset.path"),
        ({"test_path": paths["source"].with_name("absent")}, "Set dataset.test_path"),
        ({"test_path": write_file("a.csv", HEADER)}, "has no event"),
        ({"test_path": write_file("b.csv", "user,item,event\n1,b,buy\n")}, "has a time column"),
    ):
        with pytest.raises(PygmbrError, match=message):
            read_events(**paths | changes)
