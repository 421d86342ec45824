import json

import pytest

from pygmbr.readers.events import read_events


@pytest.mark.parametrize(
    "header",
    [
        "visitorid,itemid,event,timestamp",
        "userId,movieId,Action,DateTime",
        "USER_ID,product_id,event_type,event_time",
        "reviewerID,asin,behaviour,unixReviewTime",
        " User ID ,Item-ID,Behavior Type,Date",
    ],
)
def test_standard_names_are_recognized(read_log, list_rows, header):
    assert list_rows(read_log(f"{header}\n1,2,buy,1560000000\n")) == [("1", "2", "buy", 1560000000)]


def test_nonstandard_names_are_listed_and_selectable(read_log, get_error, list_rows):
    text = 'Kunde,"x""; DROP",was\n1,2,kauf\n'
    message = get_error(text)
    assert "'Kunde' (0)" in message
    assert "dataset.columns.user" in message
    events = read_log(text, columns={"user": "kunde", "item": 'x"; DROP'})
    assert list_rows(events) == [("1", "2", "interaction")]
    assert "'was' (2). If one holds the behavior" in events.notes[0]


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("1,2\n3,4\n", {}, "no header"),
        ("1,2\n3,4\n", {"user": 0, "item": 2}, "dataset.columns.item"),
        ("1,2\n3,4\n", {"user": 0, "item": 0}, "another role"),
        ("user_id,customer_id,item\n1,2,3\n", {}, "several columns"),
        ("user,user,item\n1,2,3\n", {}, "several columns"),
        ("user,item\n1,2\n", {"time": "when"}, "no column 'when'"),
        ("user,item\n1,2\n", {"users": 0}, "Did you mean 'user'"),
        ("user,item\n1,2\n", {"user": "none"}, "cannot be none"),
    ],
)
def test_invalid_input_raises(get_error, text, columns, cause):
    assert cause in get_error(text, columns=columns)


def test_none_ignores_a_column(read_log):
    assert read_log("user,item,time\n1,2,soon\n", columns={"time": "none"}).time is None


def test_stored_options_round_trip(read_log, list_rows, tmp_path):
    events = read_log(
        "1 2 70 01/02/2020\n1 3 5 01/03/2020\n",
        columns={"user": "0", "item": 1, "rating": 2, "time": 3, "behavior": None},
        separator="space",
        thresholds={"Watch": 60, "glance": 0},
        date_format="%d/%m/%Y",
    )
    again = read_events(tmp_path / "log.csv", **json.loads(json.dumps(events.reader)))
    assert list_rows(again) == list_rows(events)
