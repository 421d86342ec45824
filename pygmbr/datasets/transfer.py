"""Copying one URL to a local file, with retries."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from tqdm import tqdm
from urllib3.exceptions import HTTPError, MaxRetryError
from urllib3.util import Retry

TIMEOUT_SECONDS = 30.0  # per connection attempt and per read, not for the whole file
# Waits 0, 2, 4 and 8 seconds plus jitter, or as `Retry-After` asks. A TLS error is not retried.
RETRY = Retry(
    total=4,
    connect=2,
    read=2,
    other=0,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    backoff_factor=1,
    backoff_jitter=1,
    retry_after_max=60,
    raise_on_status=False,
)


def copy_url(url: str, path: Path) -> None:
    """Copy an HTTP(S) URL, a `file:` URL or a local path to `path`, or raise `OSError`."""
    scheme = urlsplit(url).scheme
    if scheme not in ("http", "https"):
        shutil.copyfile(Path.from_uri(url) if scheme == "file" else Path(url).expanduser(), path)
        return
    retry = RETRY
    with requests.Session() as session:
        for prefix in ("http://", "https://"):
            session.mount(prefix, HTTPAdapter(max_retries=RETRY))
        try:
            while True:
                try:
                    return _stream_response(session, url, path)
                except HTTPError as error:
                    # The adapter's retries end at the headers, so the body needs its own.
                    retry = retry.increment("GET", url, error=error)
                    retry.sleep()
        except (requests.RequestException, HTTPError) as error:
            raise OSError(_describe_error(error)) from error


def _stream_response(session: requests.Session, url: str, path: Path) -> None:
    # The body is not decoded: some servers declare a .gz file's own format as Content-Encoding.
    headers = {"Accept-Encoding": "identity"}
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if not response.ok:
            raise OSError(f"HTTP {response.status_code} {response.reason}")
        size = response.raw.length_remaining
        with (
            path.open("wb") as file,
            tqdm.wrapattr(file, "write", size, desc=path.name, leave=False, disable=None) as output,
        ):
            shutil.copyfileobj(response.raw, output)


def _describe_error(error: BaseException) -> str:
    """Return the message of the innermost error, without those of the libraries' wrappers."""
    if isinstance(error, MaxRetryError) and error.reason:
        return _describe_error(error.reason)
    inner = next((arg for arg in error.args if isinstance(arg, Exception)), error.__cause__)
    return _describe_error(inner) if inner else str(error)
