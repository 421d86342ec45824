"""JSON Lines files, and JSON files that hold one array of objects."""

import json
from collections.abc import Generator, Iterator
from itertools import islice

import duckdb
import pyarrow as pa

from pygmbr.readers.errors import Location, create_row_error
from pygmbr.readers.limits import MAX_COLUMNS
from pygmbr.readers.tables.base import Query, Table
from pygmbr.readers.tables.text import TextFile

_ARGUMENTS = "$path, format = $layout, compression = $compression, hive_partitioning = false"
# All rows are scanned: a key such as the rating may first occur late in the file.
_KEYS_SQL = f"""
    SELECT key FROM (
        SELECT unnest(keys) AS key, generate_subscripts(keys, 1) AS key_index FROM (
            SELECT DISTINCT
                if(json ^@ '{{', json_keys(json), error('expected a JSON object')) AS keys
            FROM read_json_objects({_ARGUMENTS})))
    GROUP BY key ORDER BY max(key_index), key LIMIT {MAX_COLUMNS + 1}"""


class JsonTable(Table):
    def __init__(
        self,
        database: duckdb.DuckDBPyConnection,
        file: TextFile,
        is_array: bool,
        skip_bad_rows: bool,
    ) -> None:
        self.database, self.file, self.name = database, file, str(file.path)
        self.is_array = is_array
        self._bad_lines: set[int] = set()
        self._parameters: dict[str, str] | None = None
        try:
            self.columns = self._read_keys()
        except duckdb.Error:
            for line in self._find_bad_lines():
                if not skip_bad_rows:
                    reason = "not a complete JSON object. JSON Lines has one object per line."
                    raise create_row_error(reason, Location(self.name, line)) from None
                self._bad_lines.add(line)
            self.close()
            self.columns = self._read_keys()
        self.types = ["JSON"] * len(self.columns)
        self.skipped_row_count = len(self._bad_lines)

    def read_batches(self, query: Query) -> Generator[pa.RecordBatch]:
        keys = {self.columns[index]: "JSON" for index in query.indices}
        aliases = ", ".join(f"c{index}" for index in query.indices)
        relation = f"read_json({_ARGUMENTS}, records = true, columns = $keys) AS source({aliases})"
        return query.execute(self.database, relation, keys=keys, **self._stage_file())

    def locate_row(self, row: int) -> Location:
        if self.is_array:
            return Location(self.name, row + 1, "object")
        return Location(self.name, next(islice(self._iter_lines(), row, None))[0])

    def close(self) -> None:
        self.file.close()
        self._parameters = None

    def _stage_file(self) -> dict[str, str]:
        if self._parameters is None:
            valid_lines = (line for _, line in self._iter_lines()) if self._bad_lines else None
            layout = "array" if self.is_array else "newline_delimited"
            self._parameters = {"layout": layout, **self.file.stage(valid_lines)}
        return self._parameters

    def _read_keys(self) -> list[str]:
        return [key for (key,) in self.database.execute(_KEYS_SQL, self._stage_file()).fetchall()]

    def _iter_lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(self.file.iter_lines(is_limited=False), 1):
            if not line.isspace() and number not in self._bad_lines:
                yield number, line

    def _find_bad_lines(self) -> Iterator[int]:
        """Yield the numbers of the malformed lines. DuckDB's numbers omit empty lines."""
        for number, line in self._iter_lines():  # Also raises on undecodable text.
            try:
                if not self.is_array and not isinstance(json.loads(line), dict):
                    yield number
            except ValueError, RecursionError:
                yield number
