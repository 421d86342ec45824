import bz2
import gzip
import lzma
from compression import zstd

import pytest

from pygmbr.readers.errors import ReadError
from pygmbr.readers.tables import base, delimited

HEADER = "user_id,item_id,event_type,timestamp\n"
BODY = "007,é1,view,1560000000\n007,é2,buy,1560000060\n8,é1,view,1560000120\n"
CLEAN = HEADER + BODY
EXPECTED = [
    ("007", "é1", "view", 1560000000),
    ("007", "é2", "buy", 1560000060),
    ("8", "é1", "view", 1560000120),
]
INDICES = {"user": 0, "item": "1", "behavior": 2, "time": 3}

VARIANTS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "comma and space": lambda text: text.replace(",", ", "),
    "quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "no last line end": str.rstrip,
    "title": lambda text: "Shop events, June\n\n" + text,
    "padded title": lambda text: "Shop events,,,\n,,,\n" + text,
    "title of two lines": lambda text: '"Shop\nevents"\n' + text,
    "title with quotes": lambda text: '""Shop"" events\n' + text,
    "excel hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "odd empty rows": lambda text: text.replace("\n", "\n  \n,\n,,,,,,\n"),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "zstd": lambda text: zstd.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_dialect_variants_give_equal_events(read_log, list_rows, variant):
    assert list_rows(read_log(VARIANTS[variant](CLEAN))) == EXPECTED
    assert list_rows(read_log(VARIANTS[variant](BODY), columns=INDICES)) == EXPECTED


@pytest.mark.parametrize(
    ("written", "typed"),
    [(" ", " "), ("   ", "space"), ("::", "::"), ("\t", "\\t"), ("\t", "tab"), ("^", "^")],
)
def test_explicit_separator_is_used(read_log, list_rows, written, typed):
    assert (
        list_rows(read_log(BODY.replace(",", written), separator=typed, columns=INDICES))
        == EXPECTED
    )


@pytest.mark.parametrize(
    "variant", ["clean", "quoted", "bom", "crlf", "title", "empty rows", "gzip"]
)
def test_regular_files_use_only_duckdb(read_log, monkeypatch, variant):
    monkeypatch.delattr(delimited.DelimitedTable, "_iter_rows")
    assert (
        len(read_log(VARIANTS[variant](CLEAN)))
        == len(read_log(VARIANTS[variant](BODY), columns=INDICES))
        == 3
    )


def test_single_column_error_names_separator_option(get_error):
    assert "dataset.separator" in get_error(CLEAN.replace(",", " "))
    assert "one column" in get_error(BODY.replace(",", "::"), columns=INDICES)


@pytest.mark.parametrize("header", [HEADER, "a,b,c,d\n", "col1,col2,col3,col4\n", ""])
def test_indices_work_with_or_without_header(read_log, list_rows, header):
    assert list_rows(read_log(header + BODY, columns=INDICES)) == EXPECTED


def test_values_resembling_names_are_not_a_header(read_log):
    text = "1,user,5,item\n2,user,6,item\n"
    assert len(read_log(text, columns={"user": 0, "item": 2})) == 2


def test_data_rows_are_never_skipped_as_title(read_log, get_error):
    assert "no header" in get_error(BODY + CLEAN)
    assert len(read_log("user,item\nann,item\nuser,tea\n")) == 2


def test_unterminated_last_line_is_noted(read_log):
    assert "its last item may be truncated" in read_log("user,item\n1,234\n1,23").notes[0]


def test_ambiguous_header_raises(read_log, get_error):
    text, columns = "who,what\nann,tea\nbob,jam\n", {"user": 0, "item": 1}
    assert "dataset.header" in get_error(text, columns=columns)
    assert len(read_log(text, columns=columns, header=True)) == 2
    assert len(read_log(text, columns=columns, header=False)) == 3


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_repeated_header_is_skipped(read_log, list_rows, line_end):
    assert list_rows(read_log(CLEAN + "\ufeff" + CLEAN.replace("\n", line_end))) == EXPECTED * 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("9,é", "expected 4 columns, found 2"),
        ("9", "truncated"),
        ('9,"é1,view,1560000000', "not closed"),
        ("9,é1,view,1560000000,5", "found 5"),
        ("1.23457E+11,é1,view,1560000000", "lost digits"),
        ("9,é1,view.,1560000000", "misspelled 'view'"),
        ("9,é1,,1560000000", "behavior is empty"),
        ("9,é1,view,soon", "'soon'"),
    ],
)
@pytest.mark.parametrize("after", ["", "\n" + BODY])
def test_malformed_row_raises_with_line_or_is_skipped(
    read_log, get_error, list_rows, row, cause, after
):
    text = f'Title\n{CLEAN}\n,,,\n1,"two\nlines",view,1560000000\n{row}{after}'
    events = read_log(text, on_bad_rows="skip")
    assert list_rows(events)[4:] == (EXPECTED if after else [])
    assert events.dropped_rows == {"malformed": 1}
    message = get_error(text)
    assert "log.csv, line 10:" in message
    assert cause in message


@pytest.mark.parametrize("row", ["007", "007,é1"])
def test_short_first_row_is_not_a_title(get_error, row):
    assert "line 1: expected 4" in get_error(f"{row}\n{BODY}", columns=INDICES)


def test_python_parser_resumes_after_duckdb_error(read_log, get_error, monkeypatch):
    monkeypatch.setattr(base, "BATCH_ROWS", 10_000)
    monkeypatch.setattr(delimited, "_PYTHON_BATCH_ROWS", 70_000)
    count = 200_000
    text = "user,item\n" + "".join(f"{n % 997},{n % 991}\n,\n" for n in range(count))
    events = read_log(text + "  \n5,5\n")
    users = events.users.ids.take(events.user).to_pylist()
    assert users == [*(str(n % 997) for n in range(count)), "5"]


def test_decoding_error_names_line_and_option(get_error):
    assert "line 2: not UTF-8" in get_error(CLEAN.encode("latin-1"))
    assert "dataset.encoding" in get_error(CLEAN.encode("utf-16"))
    assert "dataset.encoding" in get_error('{"user":"é","item":1}'.encode("latin-1"))
    assert "not a text encoding" in get_error(CLEAN, encoding="base64")


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1", "utf-16", "gb18030", "UTF-8-SIG"])
def test_encoding_option_decodes_text(read_log, list_rows, encoding):
    assert list_rows(read_log(CLEAN.encode(encoding), encoding=encoding)) == EXPECTED
    events = read_log(gzip.compress('{"user":"é","item":1}'.encode(encoding)), encoding=encoding)
    assert list_rows(events) == [("é", "1", "interaction")]
    assert "encoding" in events.reader


@pytest.mark.parametrize("padding_count", [0, 600])
def test_backslash_escaped_quotes_are_read(read_log, list_rows, padding_count):
    lines = [r'"1";"a\""', r'"2";"\"b\" c"', r'"3";"C:\"', '"4";"d""e"', r'"5";"f\"g"']
    events = read_log('"user";"item"\n' + '"9";"9"\n' * padding_count + "\n".join(lines))
    items = [row[1] for row in list_rows(events)[padding_count:]]
    assert items == ['a"', '"b" c', "C:\\", 'd"e', 'f"g']


def test_error_has_location_fields(read_log, tmp_path):
    with pytest.raises(ReadError) as caught:
        read_log(CLEAN + "9\n")
    error = caught.value
    assert (error.source, error.line) == (str(tmp_path / "log.csv"), 5)
    assert error.parameter == "dataset.on_bad_rows"


@pytest.mark.parametrize("codec", [gzip, zstd])
@pytest.mark.parametrize("lost", [4, 8, 2000])
def test_truncated_compressed_file_raises(get_error, codec, lost):
    text = "user,item\n" + "".join(f"{n},{n * 7}\n" for n in range(20_000))
    assert "Cannot read" in get_error(codec.compress(text.encode())[:-lost])


def test_size_limits_raise(get_error):
    assert "line 2: longer than the limit" in get_error(HEADER + "x" * 2_000_001)
    assert "limit of 2,000" in get_error("user,item" + ",x" * 2000 + "\n")
