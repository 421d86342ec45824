"""Loading a data set's events from its options, as in `conf/dataset/`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

from pygmbr.data.demo import generate_events
from pygmbr.data.events import Events, normalize_behavior_name
from pygmbr.datasets.download import RemoteFile, download_files
from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.readers.events import read_events
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.items import add_item_attributes
from pygmbr.readers.pair_directory import find_pair_files, infer_behaviors
from pygmbr.readers.pair_files import HELD_OUT, read_pair_files
from pygmbr.readers.tables.sources import find_files, is_path

Options = Mapping[str, Any]

_TEXT_OPTIONS = ("encoding", "null_values", "on_bad_rows")
_LAYOUT_OPTIONS = (*_TEXT_OPTIONS, "columns", "separator", "header", "date_format")
_LOG_OPTIONS = (
    *_LAYOUT_OPTIONS,
    "thresholds",
    "threshold_behaviors",
    "max_missing_fraction",
    "validation_path",
    "test_path",
)


def load_events(options: Options) -> Events:
    """Generate, read or download a data set, keeping only `behaviors` if that is set."""
    loaders = {"demo": _load_demo, "log": _load_log, "pairs": _load_pairs}
    if options["kind"] not in loaders:
        raise create_choice_error("kind of data set", options["kind"], loaders)
    if (source := options.get("items")) is None or _is_demo_item_count(options):
        return loaders[options["kind"]](options)
    if isinstance(source, Number):
        raise PygmbrError(f"dataset.items must be the path of a table of attributes, not {source}.")
    if is_path(source):  # Fails before a long read or a download.
        find_files(source, "dataset.items")
    return add_item_attributes(
        loaders[options["kind"]](options),
        source,
        id_column=options.get("item_id_column"),
        **_select_options(options, _TEXT_OPTIONS),
    )


def _is_demo_item_count(options: Options) -> bool:
    """Return whether `items` is the number of items to generate, and not a table of attributes."""
    return options["kind"] == "demo" and isinstance(options.get("items"), Number)


def _load_demo(options: Options) -> Events:
    size_options = ["users", "events_per_user", "seed", *["items"] * _is_demo_item_count(options)]
    events = generate_events(**{key: options[key] for key in size_options if key in options})
    behaviors, notes = _select_behaviors(options, events.behaviors)
    if behaviors == events.behaviors:
        return events
    return replace(events.select_behaviors(behaviors), notes=events.notes + notes)


def _load_log(options: Options) -> Events:
    def check_counts(path: Path) -> None:
        events = read_events(path, **_select_options(options, _LAYOUT_OPTIONS))
        counts = {"rows": len(events), "users": len(events.users), "items": len(events.items)}
        for name, expected in options["counts"].items():
            if counts[name] != expected:
                raise PygmbrError(f"it has {counts[name]:,} {name}, not {expected:,}")

    if "files" in options:
        check = check_counts if options.get("counts") else None
        (path,) = download_files(options, [RemoteFile(**options["files"]["ratings"], check=check)])
    else:
        path = _get_path(options, "events.csv")
    behaviors = _parse_names(options, "behaviors") or None
    return read_events(path, behaviors=behaviors, **_select_options(options, _LOG_OPTIONS))


def _load_pairs(options: Options) -> Events:
    return _load_published_split(options) if "files" in options else _load_directory(options)


def _load_published_split(options: Options) -> Events:
    files = options["files"]
    available = [name for name in files if name not in HELD_OUT]
    behaviors, notes = _select_behaviors(options, available)
    held_out = available[-1]
    for key in ("behaviors", "target"):
        if held_out not in (_resolve_names(options, key, available) or [held_out]):
            raise PygmbrError(
                f"The test pairs of {options['name']} are '{held_out}' events, "
                f"so dataset.{key} must include {held_out}."
            )
    names = [*behaviors, *(name for name in HELD_OUT if name in files)]
    paths = download_files(options, [RemoteFile(**files[name]) for name in names])
    events = read_pair_files(
        dict(zip(names, paths, strict=True)), held_out, adjacency=bool(options.get("adjacency"))
    )
    return replace(events, notes=notes + events.notes)


def _load_directory(options: Options) -> Events:
    files = find_pair_files(_get_path(options, "my/split"))
    reader_options = ReaderOptions.from_arguments(**_select_options(options, _TEXT_OPTIONS))
    behaviors: Sequence[str]
    if is_ordered := bool(_parse_names(options, "behaviors")):
        behaviors, notes = _select_behaviors(options, [n for n in files if n not in HELD_OUT])
    else:
        behaviors, notes = infer_behaviors(files, _parse_names(options, "target"), reader_options)
    held_out = (_resolve_names(options, "target", behaviors) or behaviors)[-1]
    names = [*behaviors, *(name for name in HELD_OUT if name in files)]
    events = read_pair_files(
        {name: files[name] for name in names}, held_out, options=reader_options
    )
    return replace(events, ordered=is_ordered, notes=notes + events.notes)


def _select_options(options: Options, names: Sequence[str]) -> dict[str, Any]:
    return {name: options.get(name) for name in names}


def _get_path(options: Options, example: str) -> Path:
    if options.get("path") in (None, ""):
        raise PygmbrError(f"dataset={options['name']} needs a path: add dataset.path={example}.")
    return Path(str(options["path"])).expanduser()


def _select_behaviors(
    options: Options, available: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the behaviors to use, and a note on the others."""
    selected = _resolve_names(options, "behaviors", available) or list(available)
    unselected = ", ".join(name for name in available if name not in selected)
    notes = (f"Left out {unselected}: not in dataset.behaviors.",) if unselected else ()
    return tuple(selected), notes


def _resolve_names(options: Options, key: str, available: Sequence[str]) -> list[str]:
    names = _parse_names(options, key)
    for name in names:
        if name not in available:
            raise create_choice_error("target" if key == "target" else "behavior", name, available)
    return names


def _parse_names(options: Options, key: str) -> list[str]:
    """Return an option that is null, one behavior or several as a list without duplicates."""
    value = options.get(key)
    labels = [] if value is None else [value] if isinstance(value, str | int) else value
    return list(dict.fromkeys(map(normalize_behavior_name, labels)))
