"""The arguments and results of `Recommender`'s methods for single lists."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict

from pygmbr.errors import PygmbrError
from pygmbr.models.protocols import Relation as Relation
from pygmbr.serving.ids import Ids


class QueryError(PygmbrError):
    """An invalid argument. `parameter` is its name, such as `k` or `events[2].behavior`."""

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter


@contextmanager
def wrap_query_errors(parameter: str) -> Iterator[None]:
    """Convert a `PygmbrError` in the block to a `QueryError` of `parameter`."""
    try:
        yield
    except QueryError:
        raise
    except PygmbrError as error:
        raise QueryError(str(error), parameter) from error


class AttributeOptions(TypedDict, total=False):
    """The keyword arguments of every list method that refer to item attributes."""

    filter: str | None
    group_by: str | None
    max_per_group: int | None


class UserListOptions(AttributeOptions, total=False):
    """The keyword arguments of the methods that rank for a user."""

    exclude: str | Sequence[str] | None


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """The length of a list, and the restrictions on its items.

    Attributes:
        allow, deny: the only items that may appear, and those that may not. None, unlike an empty
            `allow`, is no restriction.
        filter: an expression over the item attributes, such as `category = 'sofa'`.
        exclude: behaviors whose items are omitted, in addition to those of `dataset.exclude`.
        group_by, max_per_group: an item attribute, and the most items that may share its value.
        explain: whether to add `behaviors` and `via`.
    """

    k: int = 10
    allow: Ids | None = None
    deny: Ids | None = None
    filter: str | None = None
    exclude: str | Sequence[str] | None = None
    group_by: str | None = None
    max_per_group: int | None = None
    explain: bool = False


@dataclass(frozen=True, kw_only=True)
class SessionQuery(ListOptions):
    """The arguments of `Recommender.recommend_for_session`."""

    events: Any = None
    user: str | int | None = None


@dataclass(frozen=True)
class SessionResult:
    """One list, best item first. `behaviors` and `via` have one entry per item, with `explain`."""

    items: list[str]
    scores: list[float]
    source: str
    behaviors: list[list[str]] | None = None
    via: list[list[str]] | None = None
