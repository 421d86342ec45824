import gzip
import hashlib
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from types import SimpleNamespace

import pytest
import urllib3

import pygmbr
from pygmbr.datasets import transfer
from pygmbr.datasets.download import RemoteFile, download_files, get_raw_directory
from pygmbr.defaults import load_group_defaults
from pygmbr.errors import PygmbrError
from tests.loopback import (
    compute_blob_id,
    create_zip_archive,
    generate_rating_rows,
    partition_pairs,
    serve_files,
)

CONTENT = b"hello world\n"
# What `git hash-object` prints for CONTENT.
FILE = RemoteFile("a.txt", blob="3b18e512dba79e4c8300dd08aeb37f8e728b8dad")
OTHER_FILE = RemoteFile("b.txt", blob=compute_blob_id(b"b"))


@pytest.fixture
def raw_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PYGMBR_DATA", str(tmp_path))
    return tmp_path / "set" / "raw"


@pytest.fixture
def server(raw_directory):
    with serve_files({"a.txt": CONTENT}) as server:
        yield server


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """Record the delays between retries instead of sleeping."""
    delays = []
    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=delays.append))
    return delays


def download_contents(urls, files=(FILE,), url=None):
    options = {"name": "set", "url": url, "sources": [{"url": source} for source in urls]}
    return [path.read_bytes() for path in download_files(options, files)]


def list_cache(raw_directory):
    paths = raw_directory.parent.rglob("*")
    return [path.name for path in paths if path.name not in ("raw", ".lock")]


def test_parallel_jobs_download_once(server, raw_directory):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(download_contents, [[server.url]] * 4)) == [[CONTENT]] * 4
    assert server.requests == list_cache(raw_directory) == ["a.txt"]


def test_cached_file_needs_no_request_or_write(server, raw_directory):
    raw_directory.mkdir(parents=True)
    (raw_directory / "a.txt").write_text("local")
    assert download_contents([server.url]) == [b"local"]
    assert server.requests == []
    assert list(raw_directory.parent.iterdir()) == [raw_directory]


def test_transient_failures_are_retried_with_backoff(server, delays):
    server.faults = iter([429, 503, 500, 502, "truncate"])
    assert download_contents([server.url]) == [CONTENT]
    assert [int(delay) for delay in delays] == [2, 4, 8]


@pytest.mark.parametrize(("retry_after", "expected"), [(7, 7), (3600, 60)])
def test_retry_after_is_respected_up_to_a_limit(server, delays, retry_after, expected):
    server.faults, server.headers = iter([429]), {"Retry-After": retry_after}
    assert download_contents([server.url]) == [CONTENT]
    assert delays == [expected]


@pytest.mark.parametrize(
    ("attributes", "cause", "request_count"),
    [
        ({"faults": repeat("truncate")}, "6 bytes read, 6 more expected", 3),
        ({"faults": repeat("stall")}, "timed out", 3),
        ({"faults": repeat(429)}, "HTTP 429", 5),
        ({"files": {"a.txt": b"other"}}, "its checksum is", 1),
        ({"files": {}}, "HTTP 404", 1),
    ],
)
def test_failure_caches_nothing_and_names_remedies(
    server, raw_directory, monkeypatch, attributes, cause, request_count
):
    vars(server).update(attributes)
    if cause == "timed out":
        monkeypatch.setattr(transfer, "TIMEOUT_SECONDS", 0.2)
    with pytest.raises(PygmbrError, match=cause) as caught:
        download_contents([server.url], [FILE, OTHER_FILE])
    failure, remedy = str(caught.value).splitlines()
    assert f"{server.url}/a.txt" in failure
    assert "dataset.url" in remedy and f"a.txt, b.txt to {raw_directory}" in remedy
    assert list_cache(raw_directory) == []
    assert len(server.requests) == request_count or cause == "timed out"


def test_tls_error_falls_back_without_retry(server, delays):
    # The server does not speak TLS.
    assert download_contents([server.url.replace("http", "https"), server.url]) == [CONTENT]
    assert delays == []


def test_second_source_supplies_only_missing_files(server):
    server.files |= {"b.txt": b"corrupt", "mirror/b.txt": b"b"}
    urls = [server.url, f"{server.url}/mirror/"]
    assert download_contents(urls, [FILE, OTHER_FILE]) == [CONTENT, b"b"]
    assert server.requests == ["a.txt", "b.txt", "mirror/b.txt"]


def test_user_url_replaces_sources(server):
    with pytest.raises(PygmbrError, match="404"):
        download_contents([server.url], url=f"{server.url}/private")
    assert server.requests == ["private/a.txt"]


@pytest.mark.parametrize("prefix", ["", "file://"])
def test_user_url_may_be_local_directory(raw_directory, tmp_path, prefix):
    (tmp_path / "a.txt").write_bytes(CONTENT)
    assert download_contents([], url=f"{prefix}{tmp_path}") == [CONTENT]
    assert (tmp_path / "a.txt").exists()


def test_gzip_file_is_not_decoded(server):
    server.files["a.gz"], server.headers = gzip.compress(CONTENT), {"Content-Encoding": "gzip"}
    assert download_contents([server.url], [RemoteFile("a.gz")]) == [server.files["a.gz"]]


@pytest.mark.parametrize("name", ["yelp", "ml10m", "tmall", "taobao"])
def test_archive_source_gives_same_split(server, tmp_path, monkeypatch, name):
    options = load_group_defaults("dataset", name)
    files, (_, source) = options["files"], options["sources"]
    pairs = partition_pairs(files, generate_rating_rows(30, 30))
    contents = {
        files[key]["path"]: "".join(f"{u} {i}\n" for u, i in pairs[key]).encode() for key in files
    }
    archive = create_zip_archive({f"{source['directory']}/{n}": c for n, c in contents.items()})
    if "buy.txt" in contents:
        contents["buy.txt"] += contents["validation.txt"]
    for file in files.values():
        file["blob"] = compute_blob_id(contents[file["path"]])
    server.files = contents | {"data.zip": archive}

    def load_fingerprint(directory, blob=None):
        monkeypatch.setenv("PYGMBR_DATA", str(tmp_path / directory))
        second = source | {"url": f"{server.url}/data.zip", "blob": blob}
        split = pygmbr.load_dataset(name, files=files, sources=[{"url": server.url}, second])
        assert split.task.exclude == split.task.target
        return split.compute_fingerprint()

    expected = load_fingerprint("first")
    server.files = {"data.zip": archive}
    with pytest.raises(PygmbrError, match=r"HTTP 404.*\n.*data.zip: its checksum is"):
        load_fingerprint("second", "0" * 40)
    server.requests.clear()
    assert load_fingerprint("second", compute_blob_id(archive)) == expected
    assert server.requests[1:] == ["data.zip"]


def test_zip_member_is_cached_under_base_name(server, raw_directory):
    server.files["a.zip"] = archive = create_zip_archive({"deep/u.data": CONTENT, "deep/b": b""})
    md5 = hashlib.md5(archive).hexdigest()
    for invalid in ({"md5": "0" * 32, "member": "deep/u.data"}, {"md5": md5, "member": "u.data"}):
        with pytest.raises(PygmbrError, match=r"copy u.data \(from a.zip\)"):
            download_contents([server.url], [RemoteFile("a.zip", **invalid)])
    file = RemoteFile("a.zip", md5=md5, member="deep/u.data")
    assert download_contents([server.url], [file]) == [CONTENT]
    assert list_cache(raw_directory) == ["u.data"]


def test_unwritable_cache_raises(server, raw_directory):
    raw_directory.parent.write_text("a file")
    with pytest.raises(PygmbrError, match="Set PYGMBR_DATA"):
        download_contents([server.url])


def test_default_directory_is_user_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("PYGMBR_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert get_raw_directory("yelp") == tmp_path / "pygmbr" / "yelp" / "raw"
