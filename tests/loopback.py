"""A file server on 127.0.0.1, and small generated copies of the named data sets for it to serve."""

import gzip
import hashlib
import io
import json
import os
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch

import numpy as np

from pygmbr.data.demo import events_table, generate_events
from pygmbr.defaults import load_group_defaults


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        content, fault = self.server.files[name], next(self.server.faults, None)
        self.send_response(fault if isinstance(fault, int) else 200)
        for header in {"Content-Length": len(content), **self.server.headers}.items():
            self.send_header(*header)
        self.end_headers()
        if fault == "stall":
            self.server.closing.wait()
        else:
            self.wfile.write(content[: len(content) // 2] if fault == "truncate" else content)

    def log_message(self, *args):
        pass


@contextmanager
def serve_files(files=None):
    """Yield a server of `files` (name -> bytes), with its `url` and the `requests` it received.

    Each response has its extra `headers`, and takes the next of the iterator `faults`: a status
    code, "truncate" (half the body) or "stall" (no body).
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests = dict(files or {}), []
        server.faults, server.headers, server.closing = iter(()), {}, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with patch.dict(os.environ, no_proxy="127.0.0.1"):
                yield server
        finally:
            server.closing.set()
            server.shutdown()


def compute_blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def create_zip_archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def generate_rating_rows(users=200, items=100):
    """Generate distinct (user, item, rating, Unix time) rows, with integer ids."""
    log = events_table(generate_events(users, items)).to_pylist()
    times = {(int(e["user_id"][1:]) + 1, int(e["item_id"][1:]) + 1): e["timestamp"] for e in log}
    ratings = np.random.default_rng(0).choice([1, 2, 3, 4, 4, 5, 5], len(times)).tolist()
    return [(*pair, r, t) for (pair, t), r in zip(times.items(), ratings, strict=True)]


def partition_pairs(keys, rows):
    """Assign rows to a published split's files. Held-out pairs are of the last behavior."""
    held_out = [key for key in keys if key in ("test", "validation")]
    *others, target = (key for key in keys if key not in held_out)
    pairs, liked = {key: [] for key in keys}, {}
    for user, item, rating, time in rows:
        if rating >= 4:
            liked.setdefault(user, []).append((time, item))
        else:
            pairs[others[time % len(others)]].append((user, item))
    for user, history in liked.items():
        history.sort()
        for key in held_out if len(history) > 2 else ():
            pairs[key].append((user, history.pop()[1]))
        pairs[target] += [(user, item) for _, item in history]
    return pairs


def publish_dataset(server, name, rows=None):
    """Serve a small copy of a named set in its real layout.

    Returns the overrides that point at it, such as `dataset.url=...`, for a command line.
    """
    rows = rows or generate_rating_rows()
    options = load_group_defaults("dataset", name)
    files = options["files"]
    overrides = {"url": server.url}
    if options["kind"] == "pairs":
        pairs = partition_pairs(files, rows)
        contents = {key: _format_pair_file(pairs[key], name == "beibei") for key in files}
    else:
        contents = {"ratings": _format_ratings_file(name, rows)}
    if "counts" in options:
        overrides["counts.rows"] = len(rows)
        overrides["counts.users"] = len({row[0] for row in rows})
        overrides["counts.items"] = len({row[1] for row in rows})
    for key, content in contents.items():
        server.files[files[key]["path"]] = content
        checksums = {"blob": compute_blob_id(content), "md5": hashlib.md5(content).hexdigest()}
        overrides |= {
            f"files.{key}.{kind}": f"'{checksums[kind]}'" for kind in checksums.keys() & files[key]
        }
    return [f"dataset.{key}={value}" for key, value in overrides.items()]


def _format_pair_file(pairs, adjacency):
    if adjacency:
        lists = {}
        for user, item in pairs:
            lists.setdefault(user, [user]).append(item)
        pairs = lists.values()
    line_endings = ("\n", "\r\n")  # the published files mix them
    return "".join(
        " ".join(map(str, line)) + line_endings[n % 2] for n, line in enumerate(pairs)
    ).encode()


def _format_ratings_file(name, rows):
    def join_fields(separator, width=4):
        return "".join(separator.join(map(str, row[:width])) + "\n" for row in rows).encode()

    if name == "yelp-small":
        return join_fields("\t", 3)
    if name.startswith("movielens"):
        member, separator = {
            "movielens-100k": ("ml-100k/u.data", "\t"),
            "movielens-1m": ("ml-1m/ratings.dat", "::"),
            "movielens-10m": ("ml-10M100K/ratings.dat", "::"),
        }[name]
        return create_zip_archive(
            {member: join_fields(separator), f"{member.split('/')[0]}/README": b"Text"}
        )
    reviews = (
        {
            "reviewerID": str(user),
            "asin": str(item),
            "helpful": [0, 1],
            "reviewText": 'A "fine" one,\nreally',
            "overall": float(rating),
            "unixReviewTime": time,
            "reviewTime": "01 2, 2024",
        }
        | ({"reviewerName": "Sam"} if time % 2 else {})
        for user, item, rating, time in rows
    )
    return gzip.compress("".join(json.dumps(review) + "\n" for review in reviews).encode())
