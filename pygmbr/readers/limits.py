"""Size limits of the readers. Input that exceeds one is rejected."""

MAX_ROWS = 2_000_000_000  # Row indices are int32.
MAX_BYTES = 256 * 2**30
MAX_FILES = 100_000
MAX_LINE_BYTES = 2_000_000
MAX_COLUMNS = 2_000
MAX_BEHAVIORS = 64
MAX_LABELS = 10_000  # Distinct values in a behavior column, before `behaviors` selects.
