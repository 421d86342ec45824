import pytest

HEADER = "user,item,event,time\n"
BODY = "".join(f"u{n},i{n},view,{1_740_000_000 + n}\n" for n in range(4))


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        *((f"{user},i9,view,1740000000", "missing_user") for user in ("", " ", "NA", r"\N")),
        ("u9,NULL,view,1740000000", "missing_item"),
        ("u9,,session_start,soon", "missing_item"),
        ("Total,,,", "missing_item"),
        *((f"u9,i9,view,{time}", "missing_time") for time in ("", "None", "NaN")),
        *(
            (f"u9,i9,view,{time}", "outlier_time")
            for time in (
                "0",
                "-1",
                "99999999999",
                "2114380800",
                "0001-01-01",
                "0000-00-00 00:00:00",
            )
        ),
    ],
)
def test_incomplete_row_is_dropped_and_counted(read_log, list_rows, row, reason):
    events = read_log(f"{HEADER}{row}\n{BODY}")
    assert list_rows(events) == [(f"u{n}", f"i{n}", "view", 1_740_000_000 + n) for n in range(4)]
    assert (events.behaviors, len(events.users), len(events.items)) == (("view",), 4, 4)
    assert events.dropped_rows == {reason: 1}
    assert events.notes[0].startswith("Left out 1 row with")


def test_unselected_rows_are_not_validated(read_log):
    events = read_log(HEADER + BODY + "u1,,login,soon\n" * 30, behaviors=["view"])
    assert (len(events), events.dropped_rows) == (4, {"unselected_behavior": 30})


def test_null_values_option_replaces_default(read_log):
    text = HEADER + BODY + "NA,i1,view,1740000000\n-1,i1,view,1740000000\nu1,i1,view,-1\n"
    events = read_log(text, null_values=["-1"])
    assert "NA" in events.users.ids.to_pylist()
    assert events.dropped_rows == {"missing_user": 1, "missing_time": 1}


def test_missing_id_fraction_is_limited(read_log, get_error):
    guest = "NA,i1,view,1740000000\n"
    assert len(read_log(HEADER + BODY + guest * 8)) == 4
    assert "36 of 40" in get_error(HEADER + BODY + guest * 36)
    assert len(read_log(HEADER + BODY + guest * 36, max_missing_fraction=0.95)) == 4
    assert "dataset.columns.item" in get_error(HEADER + BODY + "u1,,view,1740000000\n" * 36)
    assert len(read_log(HEADER + BODY + "u1,,page_view,1740000000\n" * 36)) == 4


@pytest.mark.parametrize("row", ["u1,i1,view,0", "u1,i1,view,", "u1,i1,view,soon", "u1,i1"])
def test_majority_of_invalid_rows_raises(get_error, row):
    assert "Most rows" in get_error(HEADER + BODY + f"{row}\n" * 5, on_bad_rows="skip")


def test_dominant_placeholder_id_raises(read_log, get_error):
    text = HEADER + BODY + "guest,i1,view,1740000000\n" * 60
    assert "dataset.null_values=[guest]" in get_error(text)
    assert len(read_log(text, null_values=[])) == 64


def test_export_artifacts_do_not_split_ids(read_log, list_rows):
    events = read_log("user,item\n17.0,Big Game\n17,Big Game \n 17 ,a \n017,a\n")
    assert [row[:2] for row in list_rows(events)] == [
        ("17", "Big Game"),
        ("17", "Big Game "),
        ("17", "a"),
        ("017", "a"),
    ]
    assert (len(events.users), len(events.items)) == (2, 3)
