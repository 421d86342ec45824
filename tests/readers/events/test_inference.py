from datetime import date

import pandas as pd
import pytest

from pygmbr.errors import PygmbrError
from pygmbr.readers.events import read_events

FLAGS = "user,item,is_click,is_like,is_share\n1,a,1,1,0\n1,b,0,0,0\n2,a,true,,0\n"
MIDNIGHT = 1_740_787_200  # 2025-03-01


def test_flag_columns_become_behaviors(read_log, list_rows):
    expected = [("1", "a", "is_click"), ("1", "a", "is_like"), ("2", "a", "is_click")]
    listed, inferred = read_log(FLAGS, behaviors=["is_click", "is_like"]), read_log(FLAGS)
    for events in (listed, inferred):
        assert (list_rows(events), events.behaviors) == (expected, ("is_click", "is_like"))
        assert (len(events.items), events.dropped_rows) == (1, {"no_positive_flag": 1})
    assert (listed.ordered, inferred.ordered) == (True, False)
    assert len(read_log(FLAGS, columns={"behavior": "none"})) == 3


def test_invalid_flags_raise(get_error):
    assert "no column 'is_lik'" in get_error(FLAGS, behaviors=["is_click", "is_lik"])
    assert "line 5: expected 0 or 1" in get_error(FLAGS + "3,a,x,0,0\n", behaviors=["is_click"])
    assert "dataset.behaviors=[click_bool]" in get_error("user,item,click_bool\n1,a,0\n1,b,1\n")


def test_behavior_column_takes_precedence_over_amount_column(read_log, list_rows):
    events = read_log(
        "user,item,event,purchase\n1,a,purchase,9.5\n1,b,view,3\n", behaviors=["purchase"]
    )
    assert list_rows(events) == [("1", "a", "purchase")]


@pytest.mark.parametrize(
    ("name", "negative"), [("label:float", "0"), ("y", "-1"), ("Target", "no")]
)
def test_label_column_drops_negative_rows(read_log, list_rows, name, negative):
    text = f"user,item,is_mobile,{name}\n1,a,0,1\n1,b,1,{negative}\n"
    assert list_rows(read_log(text)) == [("1", "a", "interaction")]
    assert len(read_log(text, columns={"label": "none"})) == 2


def test_threshold_behaviors_restricts_binning(read_log, get_error):
    text = "user,item,action,hours\n1,a,buy,1.0\n1,a,play,20\n1,b,play,2\n1,c,rate,good\n"
    options = {"columns": {"rating": "hours"}, "thresholds": {"short": 0, "long": 10}}
    events = read_log(text, threshold_behaviors=["Play"], **options)
    assert [events.behaviors[code] for code in events.behavior] == ["buy", "long", "short", "rate"]
    assert "threshold_behaviors" in read_log(text, on_bad_rows="skip", **options).notes[0]
    assert "Did you mean 'play'" in get_error(text, threshold_behaviors=["plai"], **options)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("t_dat", "2025-03-01", "2025-03-21"),
        ("Datum", "01.03.2025", "21.03.2025"),
        ("ds", "20250301", "20250321"),
        ("when", MIDNIGHT * 1000, (MIDNIGHT + 20 * 86_400) * 1000),
    ],
)
def test_time_column_is_inferred_from_values(read_log, name, first, second):
    header = f"user,item,birth_date,order_id,version,{name}\n"
    events = read_log(
        f"{header}1,a,1990-01-01,1500000001,1.2.10,{first}\n2,a,1991-01-01,1500000002,1.2.11,{second}\n"
    )
    assert (events.time // 10**6).tolist() == [MIDNIGHT, MIDNIGHT + 20 * 86_400]
    assert events.reader["columns"] == {"time": name}


def test_typed_time_column_is_inferred_unless_ambiguous():
    frame = pd.DataFrame({"user": [1], "item": [2], "a": [date(2025, 3, 1)]})
    assert read_events(frame).time.tolist() == [MIDNIGHT * 10**6]
    with pytest.raises(PygmbrError, match="several columns may be the time"):
        read_events(frame.assign(b=frame["a"]))


def test_millisecond_column_takes_precedence_over_date(read_log):
    events = read_log(f"user,item,date,time_ms\n1,a,20250301,{MIDNIGHT + 5}000\n")
    assert events.time.tolist() == [(MIDNIGHT + 5) * 10**6]
