"""Each event's behavior, from the behavior column or the rating column."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.behaviors import STAR_THRESHOLDS, is_reversal
from pygmbr.data.events import normalize_behavior_name
from pygmbr.errors import create_choice_error
from pygmbr.readers.errors import ReadError
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.row_filter import InvalidValues, RowFilter, format_row_count
from pygmbr.readers.ids import normalize_id
from pygmbr.readers.limits import MAX_BEHAVIORS, MAX_LABELS

DEFAULT_BEHAVIOR = "interaction"

# The first two codes are not behaviors; normalization never yields these names.
_RESERVED_LABELS = ("", " below")
_EMPTY, _BELOW = range(2)
_THRESHOLDS_REMEDY = (
    "Set dataset.thresholds to each behavior's lower bound, such as {glance:0,watch:60}, "
    "or set dataset.columns.rating=none."
)


@dataclass(frozen=True)
class EventBehaviors:
    """The behaviors of the kept events. `rows` selects each event's row."""

    names: tuple[str, ...]
    rows: NDArray[np.bool_] | NDArray[np.int64] | slice
    codes: NDArray[np.uint8]
    rating: NDArray[np.float32] | None = None


class BehaviorCollector:
    """Collects one behavior per row, from the behavior column, the rating column or both."""

    def __init__(self, options: ReaderOptions, roles: set[str]) -> None:
        self.options = options
        self.has_labels, self.has_ratings = "behavior" in roles, "rating" in roles
        self.is_ordered = options.behaviors is not None or not self.has_labels
        self.label_codes = {name: code for code, name in enumerate(_RESERVED_LABELS)}
        self.chunks: list[NDArray[np.int16]] = []
        self.rating_chunks: list[NDArray[np.float32]] = []
        self.invalid = InvalidValues()
        self.replaced_labels: set[str] = set()
        self.seen_labels: set[str] = set()
        self.notes: list[str] = []

    def add_batch(self, batch: pa.RecordBatch, start: int) -> None:
        is_rated = np.zeros(len(batch), bool)
        if self.has_ratings:
            rating = batch["rating"].to_numpy(zero_copy_only=False)
            is_invalid = batch["rating_text"].is_valid().to_numpy(zero_copy_only=False)
            is_rated = ~np.isnan(rating) | is_invalid
        codes = np.full(len(batch), _EMPTY, np.int16)
        if self.has_labels:
            is_rated = self._encode_labels(batch["behavior"], is_rated, codes)
        elif not self.has_ratings:
            codes[:] = self._get_code(DEFAULT_BEHAVIOR)
        if self.has_ratings:
            if len(rows := np.flatnonzero(is_rated & is_invalid)):
                self.invalid.add_values(start + rows, batch["rating_text"].take(rows))
            is_rated &= ~is_invalid
            thresholds = self.options.thresholds or STAR_THRESHOLDS
            bins = np.array([_BELOW, *map(self._get_code, thresholds)], np.int16)
            bounds = list(thresholds.values())
            codes[is_rated] = bins[np.searchsorted(bounds, rating[is_rated], side="right")]
            if not self.has_labels:
                self.rating_chunks.append(rating.astype(np.float32))
        self.chunks.append(codes)
        if self.options.behaviors is None and len(self.label_codes) - 2 > MAX_BEHAVIORS:
            raise self._create_limit_error(MAX_BEHAVIORS)

    def select_rows(self, row_filter: RowFilter) -> None:
        """Drop the rows of the behaviors that are not selected."""
        options = self.options
        self.codes = np.concatenate(self.chunks)
        self.chunks.clear()
        self.rating = np.concatenate(self.rating_chunks) if self.rating_chunks else None
        totals = np.bincount(self.codes, minlength=len(self.label_codes)).tolist()
        self.counts = {
            name: totals[c] for name, c in self.label_codes.items() if c > 1 and totals[c]
        }
        present = sorted(self.counts) if self.has_labels else list(self.counts)
        is_unlabeled = not self.has_labels and not self.has_ratings
        if options.behaviors is None or (is_unlabeled and options.is_follow_up):
            binned = options.thresholds or ()
            self.names = [n for n in present if n in binned or not is_reversal(n)]
            reason = "it reverses another event; list it in dataset.behaviors to keep it"
        else:
            self.names = options.behaviors
            reason = (
                "not a behavior of the model" if options.is_lenient else "not in dataset.behaviors"
            )
        for parameter, requested, available in (
            ("dataset.threshold_behaviors", options.threshold_behaviors, sorted(self.seen_labels)),
            ("dataset.behaviors", options.behaviors, present),
        ):
            for name in () if options.allow_absent else requested or ():
                if name not in available:
                    raise create_choice_error(
                        f"behavior in {parameter}", name, available[:MAX_BEHAVIORS]
                    )
        if totals[_BELOW]:
            row_filter.drop_rows("below_threshold", self.codes == _BELOW)
        if unselected := [name for name in present if name not in self.names]:
            row_filter.drop_rows("unselected_behavior", self._get_label_mask(unselected))
            self._describe_unselected(unselected, reason)
        if (
            len(self.replaced_labels) > 1
            and not options.threshold_behaviors
            and not options.allow_absent
        ):
            replaced = ", ".join(sorted(self.replaced_labels)[:10])
            self.notes.append(
                f"dataset.thresholds replaced the behaviors {replaced} "
                "in every row with a number; dataset.threshold_behaviors restricts it."
            )

    def validate_rows(self, row_filter: RowFilter) -> None:
        self._check_stars(row_filter)
        for name in self.counts:
            if name != (stem := name.rstrip(".")) and self.counts.get(stem, 0) > self.counts[name]:
                reason = f"the behavior '{name}' looks like a misspelled '{stem}'."
                row_filter.reject_rows(self._get_label_mask([name]), reason)
        row_filter.reject_rows(
            self.invalid.get_rows(),
            lambda row: (
                f"cannot read {self.invalid.format_value(row)} as a rating. "
                "Expected a number without a unit or a thousands separator."
            ),
        )
        role = "behavior" if self.has_labels else "rating"
        row_filter.reject_rows(self.codes == _EMPTY, f"the {role} is empty.")

    def reject_truncated_label(self, row: int, row_filter: RowFilter) -> None:
        """Reject an unterminated last row whose label is unique and a prefix of another."""
        name = list(self.label_codes)[self.codes[row]]
        longer = [other for other in self.counts if other.startswith(name) and other != name]
        if longer and self.counts.get(name) == 1 and name[:1].isalpha():
            reason = f"the behavior '{name}' looks like a truncated '{longer[0]}'."
            reason += " If the row is complete, end it with a line break."
            row_filter.reject_rows(np.array([row]), reason)

    def count_itemless_rows(self, row_filter: RowFilter) -> int:
        """Count the dropped rows of behaviors that never have an item, such as `session_start`."""
        is_missing = row_filter.get_mask("missing_item")
        if not self.has_labels or not is_missing.any():
            return 0
        return int((~np.isin(self.codes[is_missing], self.codes[row_filter.get_mask()])).sum())

    def build_behaviors(self, is_kept: NDArray[np.bool_]) -> EventBehaviors:
        rows = slice(None) if is_kept.all() else is_kept
        codes, names = self.codes[rows], self.names
        if self.options.behaviors is None and not isinstance(rows, slice):
            counts = np.bincount(codes, minlength=len(self.label_codes))
            names = [name for name in names if counts[self.label_codes[name]]]
        remap = np.array([names.index(n) if n in names else 0 for n in self.label_codes], np.uint8)
        rating = None if self.rating is None else self.rating[rows]
        return EventBehaviors(tuple(names), rows, remap[codes], rating)

    def _encode_labels(
        self, labels: pa.Array, is_rated: NDArray[np.bool_], codes: NDArray[np.int16]
    ) -> NDArray[np.bool_]:
        """Fill `codes` for the rows that keep their label; return the mask of the other rows."""
        encoded = pc.dictionary_encode(labels.fill_null(""))
        indices = encoded.indices.to_numpy()
        names = [
            normalize_behavior_name(normalize_id(text)) for text in encoded.dictionary.to_pylist()
        ]
        if not self.has_ratings:
            codes[:] = np.array([self._get_code(name) for name in names], np.int16)[indices]
            return is_rated
        self.seen_labels.update(filter(None, names))
        if selected := self.options.threshold_behaviors:
            is_rated = is_rated & np.array([name in selected for name in names])[indices]
        self.replaced_labels.update(filter(None, (names[i] for i in np.unique(indices[is_rated]))))
        remap = np.zeros(len(names), np.int16)
        for index in np.unique(indices[~is_rated]):
            remap[index] = self._get_code(names[index])
        codes[~is_rated] = remap[indices[~is_rated]]
        return is_rated

    def _check_stars(self, row_filter: RowFilter) -> None:
        if self.rating is None or self.options.thresholds:
            return
        # Unselected rows count too: on another scale, the selection itself would be wrong.
        has_ids = ~(row_filter.get_mask("missing_user") | row_filter.get_mask("missing_item"))
        if (is_outside := ((self.rating < 0) | (self.rating > 5)) & has_ids).any():
            row = int(is_outside.argmax())
            reason = f"the rating {self.rating[row]:g} is outside the star range 0 to 5."
            raise row_filter.create_error(row, reason, "dataset.thresholds", _THRESHOLDS_REMEDY)
        if (
            not self.options.allow_absent
            and (self.rating <= 1).any()
            and not (self.rating > 1).any()
        ):
            reason = "No rating is above 1, so the ratings are not stars from 0 to 5."
            raise ReadError(reason, parameter="dataset.thresholds", remedy=_THRESHOLDS_REMEDY)

    def _describe_unselected(self, names: list[str], reason: str) -> None:
        names = sorted(names, key=lambda name: -self.counts[name])
        for name in names[:10]:
            self.notes.append(
                f"Left out {format_row_count(self.counts[name])} of '{name}': {reason}."
            )
        if rest := names[10:]:
            rows = format_row_count(sum(self.counts[name] for name in rest))
            self.notes.append(f"Left out {rows} of {len(rest)} rarer behaviors: {reason}.")

    def _get_label_mask(self, names: list[str]) -> NDArray[np.bool_]:
        return np.isin(list(self.label_codes), names)[self.codes]

    def _get_code(self, name: str) -> int:
        if len(self.label_codes) > MAX_LABELS:
            raise self._create_limit_error(MAX_LABELS)
        return self.label_codes.setdefault(name, len(self.label_codes))

    def _create_limit_error(self, limit: int) -> ReadError:
        examples = ", ".join(repr(name[:30]) for name in list(self.label_codes)[2:7])
        return ReadError(
            f"The behavior column has more than the limit of {limit:,} values ({examples}...).",
            parameter="dataset.columns.behavior",
            remedy="Check dataset.columns.behavior, or set dataset.behaviors.",
        )
