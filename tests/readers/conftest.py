import pytest

from pygmbr.errors import PygmbrError
from pygmbr.readers.events import read_events


@pytest.fixture(scope="session")
def list_rows():
    """Return events as (user, item, behavior) tuples, with seconds if they have times."""

    def convert_events(events):
        columns = [
            events.users.ids.take(events.user).to_pylist(),
            events.items.ids.take(events.item).to_pylist(),
            [events.behaviors[code] for code in events.behavior],
        ]
        if events.time is not None:
            columns.append((events.time / 1e6).tolist())
        return list(zip(*columns, strict=True))

    return convert_events


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def read_log(write_file):
    """Read `content` as the file `log.csv`; the format is detected from the content."""
    return lambda content, **options: read_events(write_file("log.csv", content), **options)


@pytest.fixture
def get_error(read_log):
    def read_invalid_log(content, **options):
        with pytest.raises(PygmbrError) as caught:
            read_log(content, **options)
        return str(caught.value)

    return read_invalid_log
