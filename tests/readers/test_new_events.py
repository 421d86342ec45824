import json

import pyarrow as pa
import pytest

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError
from pygmbr.readers.new_events import read_more_events

APRIL_5 = 1_712_275_200  # 2024
NAMED = {"columns": {"user": "who", "item": "what", "behavior": "how", "time": "when"}}
INDEXED = {"columns": {"user": 0, "item": 1, "behavior": 2}, "separator": "::"}


@pytest.fixture
def read_day(write_file, list_rows):
    def read_text(text, reader):
        events = read_more_events(
            write_file("day.csv", text),
            reader,
            ("view", "buy"),
            users=Vocabulary(pa.array(["u1", "1003.0"])),
            items=Vocabulary(pa.array(["i2", "None"])),
            time_range=((APRIL_5 - 10**6) * 10**6, APRIL_5 * 10**6),
        )
        return list_rows(events)

    return read_text


@pytest.mark.parametrize(
    ("reader", "text"),
    [
        (NAMED, "who,what,how\nu1,i2,buy\n"),
        (NAMED, "userId;productId;action\nu1 ;i2;Buy\n"),
        (INDEXED, "u1::i2::buy\n"),
        (INDEXED | {"header": False}, "user_id,item_id,event_type\nu1,i2,buy\n"),
        (INDEXED, "item_id,user_id,event_type\ni2,u1,buy\n"),
        (INDEXED, "user_id,item_id,price,event_type\nu1,i2,5,buy\n"),
        ({"columns": {"behavior": "filename"}}, "user,item,event\nu1,i2,buy\n"),
        ({"thresholds": {"view": 0, "buy": 5}}, "user,item,event\nu1,i2,buy\n"),
        ({"behaviors": ["view", "buy"]}, "user,item,buy\nu1,i2,1\nu1,i3,0\n"),
        ({}, "user,item,event\nu1,i2,buy\n" + ",i2,buy\n" * 9 + "u1,i2,share\n"),
    ],
)
def test_stored_options_apply_where_they_fit(read_day, reader, text):
    assert read_day(text, reader) == [("u1", "i2", "buy")]


@pytest.mark.parametrize("time", ["04/05/2024", "2024-04-05", APRIL_5, "", "0", "2137-01-01"])
def test_times_follow_training_order_and_range(read_log, read_day, time):
    inferred = json.loads(json.dumps(read_log("user,item,time\n1,2,03/17/2024\n").reader))
    for reader in (inferred, {"date_format": "%m/%d/%Y"}, {"date_format": "%m/%d/%Y %H:%M"}):
        text = f"user,item,event,time\nu1,i2,buy,{time}\n"
        assert read_day(text, reader) == [("u1", "i2", "buy", APRIL_5)]


def test_ids_match_an_unnormalized_vocabulary(read_day):
    assert read_day("user,item,event\n1003,None,buy\n", {}) == [("1003.0", "None", "buy")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("who,what,how,when\nu1,i2,buy,soon\n", "line 2: cannot read the time"),
        ("a,b,c\nu1,i2,buy\n", "Lay it out like the training log"),
        ("who,what\nu1,i2\n", "no behavior column"),
    ],
)
def test_errors_name_no_dataset_option(read_day, text, message):
    with pytest.raises(PygmbrError, match=message) as caught:
        read_day(text, NAMED)
    assert "dataset." not in str(caught.value)
