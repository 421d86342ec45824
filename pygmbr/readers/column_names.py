"""The standard column names of each role, and matching of names against a header."""

import re
from collections.abc import Sequence

# A column name, a 0-based index, `IGNORE`, or None to recognize a standard name.
type ColumnChoice = str | int | None
type ColumnMapping = dict[str, ColumnChoice]

IGNORE = "none"

# Tiers of names in order of precedence. Two columns in the same tier are ambiguous.
_STANDARD_NAMES = {
    "user": (
        "userid uid customerid visitorid reviewerid memberid clientid accountid buyerid shopperid",
        "user customer visitor reviewer member client username userpseudoid distinctid",
        "users customers visitors useridx userindex",
    ),
    "item": (
        "itemid iid productid movieid asin businessid articleid videoid trackid songid bookid "
        "goodsid contentid sku skuid isbn",
        "item product movie article video track song book stockcode parentasin",
        "items products movies skus business itemidx itemindex",
    ),
    "behavior": (
        "behavior behaviour behaviortype behaviourtype eventtype actiontype interactiontype",
        "event eventname action interaction activity activitytype btag",
        "type",
    ),
    "rating": ("rating ratings stars starrating overall",),
    "time": (
        "timestamp eventtime eventtimestamp unixreviewtime unixtime unixtimestamp",
        "ts datetime eventts eventdatetime timestampms timestamputc occurredat actiontime",
        "timems timemillis timeus eventtimems tsms epochms",
        "time eventdate createdat invoicedate reviewtime",
        "date",
    ),
    "label": (),  # Inferred from the values.
}
ROLES = tuple(_STANDARD_NAMES)
_TIERS = {role: [set(tier.split()) for tier in tiers] for role, tiers in _STANDARD_NAMES.items()}


def normalize_column_name(name: str) -> str:
    """Map `User ID`, `user_id`, `userId` and RecBole's `user_id:token` to the same key."""
    return re.sub(r":(token|float)$|[\W_]", "", name.lower())


def match_name(names: Sequence[str], name: str) -> list[int]:
    """Return the indices of the columns called `name`, exactly or else after normalization."""
    if name in names:
        return [index for index, other in enumerate(names) if other == name]
    key = normalize_column_name(name)
    return [i for i, other in enumerate(names) if key and normalize_column_name(other) == key]


def match_columns(role: str, names: Sequence[str], choice: ColumnChoice = None) -> list[int]:
    """Return the indices of the columns that match `choice`, or else the role's best tier."""
    if isinstance(choice, int):
        return [choice] if choice < len(names) else []
    if choice is not None:
        return match_name(names, choice)
    keys = [normalize_column_name(name) for name in names]
    for tier in _TIERS[role]:
        if indices := [index for index, key in enumerate(keys) if key in tier]:
            return indices
    return []


def is_standard_name(name: str) -> bool:
    return any(match_columns(role, [name]) for role in ROLES)


def format_columns(names: Sequence[str], indices: Sequence[int]) -> str:
    listed = ", ".join(f"{names[index][:40]!r} ({index})" for index in indices[:40])
    return listed + (f" and {len(indices) - 40} more" if len(indices) > 40 else "")
