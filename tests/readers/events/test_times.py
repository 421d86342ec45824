from datetime import UTC, date, datetime

import pandas as pd
import pytest

from pygmbr.readers.events import read_events

DAY = int(datetime(2019, 6, 16, tzinfo=UTC).timestamp()) * 10**6
MOMENT = DAY + (14 * 3600 + 5 * 60) * 10**6


def create_log(*times):
    return "user;item;time\n" + "".join(f"1;2;{time}\n" for time in times)


FORMATS = {
    DAY: [
        *("2019-06-16", "20190616", "2019/6/16", "2019.06.16", "16/06/2019", "6/16/2019"),
        *(
            "16.06.19",
            "6/16/19",
            "16-Jun-19",
            "June 16th, 2019",
            "2019年6月16日",
            "6/16/19 12:00 AM",
        ),
    ],
    MOMENT: [
        *(MOMENT // 10**6, MOMENT // 1000, MOMENT, MOMENT * 1000, "1560693900.0", "1.5606939e+09"),
        *("2019-06-16 14:05", "2019-06-16T14:05:00Z", "2019-06-16 14:05:00 UTC", "20190616140500"),
        *("2019-06-16T16:05:00+02:00", "2019-06-16 16:05:00 +0200", "2019-06-16 08:35-05:30"),
        *("2019-06-16 16:05:00 Europe/Paris", "2019-06-16 16:05:00 CEST", "20190616T140500Z"),
        *("6/16/2019 2:05 PM", "Sun, 16 Jun 2019 14:05:00 GMT", "16/Jun/2019:07:05:00 -0700"),
        *("201906161405", "43632.586805556"),
    ],
    DAY + 2 * 3600 * 10**6: ["2019-06-16 02", "2019-06-16T02", "2019/06/16 2", "16.06.2019 02"],
    MOMENT + 250_000: ["1560693900,25", "2019-06-16T14:05:00.25Z", "16.06.2019 14:05:00,250"],
}


@pytest.mark.parametrize(
    ("written", "expected"), [(text, time) for time, texts in FORMATS.items() for text in texts]
)
def test_time_formats_are_parsed(read_log, written, expected):
    assert read_log(create_log(written)).time.tolist() == [expected]


def test_typed_time_columns_are_converted():
    moment = pd.Timestamp(MOMENT, unit="us")
    zoned = moment.tz_localize("UTC").tz_convert("Asia/Tokyo")
    for value in (moment, moment.as_unit("ns"), moment.as_unit("s"), zoned, MOMENT / 1e6):
        frame = pd.DataFrame({"user": [1], "item": [2], "time": [value]})
        assert read_events(frame).time.tolist() == [MOMENT]
    assert read_events(frame.assign(time=date(2019, 6, 16))).time.tolist() == [DAY]


def test_date_and_time_columns_are_combined(read_log):
    assert read_log("user,item,Date,Time\n1,2,16/06/2019,14:05\n").time.tolist() == [MOMENT]


def test_unambiguous_date_determines_order(read_log):
    assert read_log(create_log("01/06/2019", "16/06/2019")).time.tolist() == [
        DAY - 15 * 86400 * 10**6,
        DAY,
    ]


def test_ambiguous_date_order_raises(read_log, get_error):
    text = create_log("06/06/2019 14:05", "06/07/2019 14:05")
    message = get_error(text)
    assert "line 3" in message
    assert "dataset.date_format=%d/%m/%Y or dataset.date_format=%m/%d/%Y" in message
    for date_format, days in [("%d/%m/%Y", 30), ("%m/%d/%Y %H:%M", 1)]:
        first, second = read_log(text, date_format=date_format).time
        assert (first, second - first) == (MOMENT - 10 * 86400 * 10**6, days * 86400 * 10**6)
    assert "line 3" in get_error(create_log("16/06/2019", "06/17/2019"))
    assert "does not fit" in get_error(text, date_format="%Y%m%d")
    assert "not a pattern" in get_error(text, date_format="dd/mm/yyyy")


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        *(("2019-06-16", bad) for bad in ("2019-02-30", "2019-06-1 1", "2019-06-16 25:00")),
        ("2019-06-16", "2019-06-16 14:05:00 CST"),
        ("20190616", "20190631"),
        ("1560693900", "1.56E+09"),
    ],
)
def test_invalid_input_raises(get_error, good, bad):
    assert "line 4:" in get_error(create_log(good, good, bad))


def test_small_numbers_are_ordinals(read_log):
    events = read_log(create_log(3, 1, 2))
    assert events.time.argsort().tolist() == [1, 2, 0]
    assert "only order" in events.notes[0]
