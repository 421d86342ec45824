"""Opening a file or a data frame as a table. The other readers interpret its columns."""

from pygmbr.readers.tables.base import Query, Table, TableOptions, connect_database
from pygmbr.readers.tables.sources import find_files, open_file, open_tables

__all__ = [
    "Query",
    "Table",
    "TableOptions",
    "connect_database",
    "find_files",
    "open_file",
    "open_tables",
]
