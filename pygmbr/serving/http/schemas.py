"""The bodies of requests and responses, and their limits. They define the OpenAPI schema."""

from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from pygmbr.data.filter_syntax import MAX_FILTER_LENGTH
from pygmbr.serving.queries import Relation

MAX_BODY_BYTES = 2**20
MAX_EVENT_COUNT = 1000
MAX_K = 1000
MAX_LISTED_ID_COUNT = 10_000
MAX_TEXT_LENGTH = 1024


def _format_integer(value: object) -> object:
    return str(value) if type(value) is int else value


def _validate_time(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Report one error at the field, instead of one at each member of the union."""
    try:
        return validate(value)
    except ValidationError:
        raise PydanticCustomError("time", "Input should be ISO 8601 text or a Unix time") from None


_Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
_Id = Annotated[_Text, BeforeValidator(_format_integer, json_schema_input_type=_Text | int)]
_Ids = Annotated[list[_Id], Field(max_length=MAX_LISTED_ID_COUNT, fail_fast=True)]
_Count = Annotated[int, Field(ge=1, le=MAX_K)]
_Time = Annotated[_Text | int | float, WrapValidator(_validate_time)]


class _RequestModel(BaseModel):
    # An ignored misspelling of `filter` or `deny` would list the items that it should remove.
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Event(_RequestModel):
    item: _Id
    behavior: _Id | None = None
    """Required if the model has several behaviors, unless `rating` determines it."""
    time: _Time | None = None
    """ISO 8601 text or a Unix time. Events without times are in the order given."""
    rating: float | None = None
    """For a model that was trained on ratings or other numbers."""


class ListRequest(_RequestModel):
    k: _Count = 10
    """The length of the list."""
    allow: _Ids | None = None
    """The only items that may appear. An empty list is no restriction."""
    deny: _Ids | None = None
    """Items that may not appear."""
    filter: Annotated[str, Field(max_length=MAX_FILTER_LENGTH)] | None = None
    """An expression over the item attributes, such as `category = 'sofa' and price < 500`."""
    group_by: _Text | None = None
    """The item attribute to which `max_per_group` applies."""
    max_per_group: _Count | None = None
    """The most items that may share a value of `group_by`."""

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `Recommender`'s method, without the empty ones."""
        return {
            name: value
            for name, value in self.model_dump(exclude_none=True).items()
            if value not in ([], "")
        }


class RecommendationRequest(ListRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "u17", "k": 10}]})

    user: _Id | None = None
    """A user whose stored history precedes `events`."""
    events: Annotated[list[Event], Field(max_length=MAX_EVENT_COUNT, fail_fast=True)] | None = None
    """The events since training, or those of the current session."""
    exclude: _Ids | None = None
    """Behaviors whose items are omitted, in addition to those of `dataset.exclude`."""
    explain: bool = False
    """Whether to add `behaviors` and `via` to each item, if the model supports it."""

    @model_validator(mode="after")
    def check_history(self) -> Self:
        if self.user is None and self.events is None:
            raise PydanticCustomError("missing", "Either user or events is required")
        return self


class SimilarItemsRequest(ListRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "i3", "k": 10}]})

    item: _Id
    relation: Relation = "similar"


class ScoredItem(BaseModel):
    item: str
    score: float


class RecommendedItem(ScoredItem):
    behaviors: list[str] = Field([], description="With `explain`: the user's own on this item.")
    via: list[str] = Field([], description="With `explain`: the history's most influential items.")


class RecommendationResponse(BaseModel):
    items: list[RecommendedItem]
    source: str = Field(description="`model`, or `popular` for a list from the fallback.")


class SimilarItemsResponse(BaseModel):
    items: list[ScoredItem]


class HealthResponse(BaseModel):
    status: str
    version: str = Field(description="The version of the model that is being served.")


class ErrorDetail(BaseModel):
    loc: list[str | int] = Field(examples=[["body", "events", 2, "behavior"]])
    msg: str


class ErrorResponse(BaseModel):
    detail: list[ErrorDetail]
