"""Which files of a directory are pair files, and which of those are behaviors."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from pygmbr.data.behaviors import is_purchase
from pygmbr.data.events import normalize_behavior_name
from pygmbr.readers.errors import ReadError
from pygmbr.readers.events.options import ReaderOptions
from pygmbr.readers.events.presplit import is_held_out_name
from pygmbr.readers.pair_files import HELD_OUT, PairReader

_METADATA_PATTERN = re.compile(
    r"(?<![a-z])((data)?size|counts?|stat(istic)?s?|info|meta(data)?|readme|licen[cs]e"
    r"|dict|map(ping)?|(user|item)s?[\W_]?(list|ids?|index|num))(?![a-z])"
    r"|2id|id2|^(users|items|notes?|log)$"
)
# Names of files that may repeat the pairs of the behavior files.
_AGGREGATE_PATTERN = re.compile(r"(train(ing)?|all)([\W_]?(set|data|all))?")


def find_pair_files(directory: Path) -> dict[str, Path]:
    """Return a directory's `*.txt` files by normalized name; `test` is among them."""
    if not directory.is_dir():
        reason = f"{directory} is not a directory. For a single file, use dataset=file."
        raise ReadError(reason, parameter="dataset.path")
    files: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() == ".txt" and not path.name.startswith(".") and path.is_file():
            name = normalize_behavior_name(path.stem)
            if files.setdefault(name := "validation" if name == "valid" else name, path) != path:
                raise ReadError(
                    f"{directory} has both {files[name].name} and {path.name}. Keep one."
                )
    if "test" not in files or not files.keys() - HELD_OUT:
        raise ReadError(
            f"{directory} needs test.txt and at least one <behavior>.txt, but has "
            f"{', '.join(path.name for path in files.values()) or 'no .txt file'}.",
            parameter="dataset.path",
        )
    return files


def infer_behaviors(
    files: Mapping[str, Path], target: Sequence[str], options: ReaderOptions
) -> tuple[list[str], tuple[str, ...]]:
    """Return the names of the files that are behaviors, and a note on the others.

    `train.txt` is a behavior only if it can be the target: no other file is the target, has the
    name of a purchase, or holds the same pairs.
    """
    candidates = [name for name in files if name not in HELD_OUT]
    names = [name for name in candidates if name in target or not _METADATA_PATTERN.search(name)]
    aggregates = [n for n in names if n not in target and _AGGREGATE_PATTERN.fullmatch(n)]
    others = [name for name in names if name not in aggregates]
    for name in aggregates if others else ():
        has_other_target = name == "all" or target or any(map(is_purchase, others))
        if has_other_target or _has_copy(files[name], [files[other] for other in others], options):
            names.remove(name)
    if not names:
        reason = f"None of {', '.join(candidates)} looks like a behavior."
        raise ReadError(reason, parameter="dataset.behaviors", remedy="Set dataset.behaviors.")
    if suspect := next(filter(is_held_out_name, names), None):
        raise ReadError(
            f"{files[suspect]} looks like held-out data, and would be trained on.",
            parameter="dataset.behaviors",
            remedy="Rename it to test.txt or validation.txt, or list the training files in "
            "dataset.behaviors.",
        )
    skipped = ", ".join(files[name].name for name in candidates if name not in names)
    note = (
        f"Left out {skipped}: metadata or a copy of other files. dataset.behaviors overrides this."
    )
    return names, (note,) if skipped else ()


def _has_copy(path: Path, others: list[Path], options: ReaderOptions) -> bool:
    def read_pair_set(path: Path) -> pa.Table:
        pairs = pa.table(PairReader(options).read_pairs(path), names=["user", "item"])
        distinct = pairs.group_by(["user", "item"]).aggregate([])
        return distinct.sort_by([("user", "ascending"), ("item", "ascending")])

    pairs = read_pair_set(path)
    return any(pairs.equals(read_pair_set(other)) for other in others)
