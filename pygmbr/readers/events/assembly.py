"""Building `Events` from one source, in one pass."""

from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from pygmbr.data.events import Events
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.readers.errors import ReadError
from pygmbr.readers.events.behaviors import BehaviorCollector
from pygmbr.readers.events.flags import FlagCollector
from pygmbr.readers.events.ids import IdCollector
from pygmbr.readers.events.inference import check_file_names
from pygmbr.readers.events.options import DEFAULT_MAX_MISSING_FRACTION, ReaderOptions
from pygmbr.readers.events.query import check_date_format
from pygmbr.readers.events.row_filter import RowFilter, describe_dropped_rows
from pygmbr.readers.events.scan import LogScan
from pygmbr.readers.events.times import TimeCollector
from pygmbr.readers.tables import connect_database, open_tables
from pygmbr.readers.tables.sources import FileList


def assemble_events(source: Any, options: ReaderOptions) -> Events:
    """Read a `FileList` or a data frame. The result may have no rows."""
    with connect_database() as database, ThreadPoolExecutor(2) as pool:
        check_date_format(database, options.date_format)
        scan = LogScan(options)
        with (
            closing(open_tables(database, source, options.to_table_options())) as tables,
            closing(scan.iter_batches(tables)) as batches,
        ):
            # The first batch determines the roles, and with them the collectors.
            if (first := next(batches, None)) is None:
                return _create_empty_events(scan)
            is_unlabeled = not scan.selection.has_behaviors and options.columns["behavior"] is None
            may_name_behaviors = is_unlabeled and not options.is_follow_up
            if (
                may_name_behaviors
                and isinstance(source, FileList)
                and (note := check_file_names(source))
            ):
                scan.notes["merged"] = note
            builder = _EventBuilder(scan, pool, has_inferred_flags=options.behaviors is None)
            remaining, first = chain([first], batches), None
            for start, batch in remaining:
                builder.add_batch(batch, start)
        return builder.build_events()


class _EventBuilder:
    def __init__(self, scan: LogScan, pool: Executor, has_inferred_flags: bool) -> None:
        self.scan, self.pool = scan, pool
        options, roles = scan.options, set(scan.selection.roles)
        self.ids = [IdCollector(role, options, pool) for role in ("user", "item")]
        self.behaviors: FlagCollector | BehaviorCollector = BehaviorCollector(options, roles)
        if flags := scan.selection.flags:
            columns = {name: f"flag{index}" for index, name in enumerate(flags)}
            self.behaviors = FlagCollector(columns, has_inferred_flags)
        self.label = FlagCollector({"label": "label"}) if "label" in roles else None
        self.times = TimeCollector(options) if "time" in roles else None

    def add_batch(self, batch: pa.RecordBatch, start: int) -> None:
        for collector in (*self.ids, self.behaviors, self.label, self.times):
            if collector is not None:
                collector.add_batch(batch, start)

    def build_events(self) -> Events:
        scan, options = self.scan, self.scan.options
        row_filter = RowFilter(scan.row_count, options.on_bad_rows == "skip", scan.locate_row)
        selectors = [self.behaviors, *([self.label] if self.label else [])]
        encoded = list(self.pool.map(IdCollector.encode_ids, self.ids))
        # The order matters: a row that is dropped anyway is not checked for malformed values.
        for selector in selectors:
            selector.select_rows(row_filter)
        for collector, (vocabulary, indices) in zip(self.ids, encoded, strict=True):
            collector.filter_rows(vocabulary, indices, row_filter)
        for selector in selectors:
            selector.validate_rows(row_filter)
        for row, role in scan.unterminated_cells:
            if role == "behavior" and isinstance(self.behaviors, BehaviorCollector):
                self.behaviors.reject_truncated_label(row, row_filter)
        time = self.times.build_times(row_filter) if self.times else None

        dropped_rows = row_filter.count_dropped_rows()
        dropped_rows["malformed"] += scan.skipped_row_count
        is_kept = row_filter.get_mask()
        if not options.is_lenient:
            itemless_count = self.behaviors.count_itemless_rows(row_filter)
            _check_dropped_rows(dropped_rows, int(is_kept.sum()), itemless_count, options)
        behaviors = self.behaviors.build_behaviors(is_kept)
        (users, user), (items, item) = encoded
        rows = behaviors.rows
        if self.times:
            options = replace(options, date_order=self.times.date_order)
        events = Events(
            users,
            items,
            behaviors.names,
            user[rows],
            item[rows],
            behaviors.codes,
            rating=behaviors.rating,
            time=None if time is None else time[rows],
            ordered=self.behaviors.is_ordered,
            reader=options.to_arguments(),
            dropped_rows={reason: count for reason, count in dropped_rows.items() if count},
        )
        if not isinstance(rows, slice):
            events = events.compact_ids()
        notes = (
            *scan.notes.values(),
            *self.behaviors.notes,
            *describe_dropped_rows(dropped_rows),
            *(self.times.notes if self.times else ()),
            *self.ids[0].check_ids(events.users, events.user),
            *self.ids[1].check_ids(events.items, events.item),
        )
        return replace(events, notes=notes)


def _check_dropped_rows(
    dropped_rows: dict[str, int], kept_count: int, itemless_count: int, options: ReaderOptions
) -> None:
    """Raise if so many rows are dropped that a column or an option must be wrong."""
    invalid = {name: dropped_rows[name] for name in ("malformed", "missing_time", "outlier_time")}
    if (invalid_count := sum(invalid.values())) > kept_count:
        raise ReadError(
            f"Most rows would be dropped; {kept_count:,} would remain. "
            + " ".join(describe_dropped_rows(invalid, "Found")),
            parameter="dataset.columns.time",
            remedy="Check dataset.columns, dataset.separator and dataset.date_format; "
            "dataset.columns.time=none ignores times.",
        )
    limit = options.max_missing_fraction
    limit = DEFAULT_MAX_MISSING_FRACTION if limit is None else limit
    missing = {"user": dropped_rows["missing_user"], "item": dropped_rows["missing_item"]}
    missing["item"] -= itemless_count if kept_count else 0
    missing_count = sum(missing.values())
    total = missing_count + invalid_count + kept_count
    if missing_count > limit * total and not options.allow_absent:
        role = max(missing, key=missing.__getitem__)
        raise ReadError(
            f"Most rows would be dropped: {missing_count:,} of {total:,} have no user or no item.",
            parameter=f"dataset.columns.{role}",
            remedy=f"Check dataset.columns.{role} and dataset.null_values, or raise "
            f"dataset.max_missing_fraction (now {limit:g}).",
        )


def _create_empty_events(scan: LogScan) -> Events:
    ids, indices = Vocabulary(pa.array([], pa.large_string())), np.empty(0, np.int32)
    dropped_rows = {"malformed": scan.skipped_row_count} if scan.skipped_row_count else {}
    return Events(
        ids,
        ids,
        tuple(scan.options.behaviors or ()),
        indices,
        indices,
        np.empty(0, np.uint8),
        time=np.empty(0, np.int64) if "time" in scan.selection.roles else None,
        notes=tuple(describe_dropped_rows(dropped_rows)),
        reader=scan.options.to_arguments(),
        dropped_rows=dropped_rows,
    )
