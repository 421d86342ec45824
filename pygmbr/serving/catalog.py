"""The items that a model can name, and their attributes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import pyarrow as pa
import torch
from torch import Tensor

from pygmbr.data.item_filter import compute_filter_mask
from pygmbr.data.items import ItemAttributes
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError

_CACHE_SIZE = 128


@dataclass(frozen=True, eq=False)
class ItemCatalog:
    """The trained items, followed by those known only from attributes or later events.

    Attributes:
        items: the first `trained_count` have the model's indices.
        attributes: in the order in which they were read, on which a model's features depend.
    """

    items: Vocabulary
    trained_count: int
    attributes: ItemAttributes | None = None

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def trained_items(self) -> Vocabulary:
        if self.trained_count == len(self):
            return self.items
        return Vocabulary(self.items.ids[: self.trained_count])

    def add_items(self, items: Vocabulary) -> ItemCatalog:
        extended, _ = self.items.extend_ids(items)
        return self if len(extended) == len(self) else replace(self, items=extended)

    @cached_property
    def aligned_attributes(self) -> ItemAttributes:
        """The attributes with one row per item index."""
        if self.attributes is None:
            raise PygmbrError(
                "This model has no item attributes, which filter and group_by need. "
                "Train it with dataset.items."
            )
        return self.attributes.reindex(self.items)

    def get_filter_denials(self, expression: str) -> Tensor:
        """Return the mask of the items that fail a filter. It is cached, so do not modify it."""
        return self._filter_cache(expression)

    def get_groups(self, column: str) -> Tensor:
        """Return each item's group index by its value in `column`, or -1. It is cached."""
        return self._group_cache(column)

    def append_titles(self, table: pa.Table) -> pa.Table:
        """Insert `title` after the column `item`, if the attributes have titles."""
        if self.attributes is None or (titles := self.attributes.get_titles()) is None:
            return table
        rows = self.attributes.items.lookup_indices(table["item"].to_pylist())
        column = titles.take(pa.array(rows, mask=rows < 0)).fill_null("").cast(pa.string())
        return table.add_column(table.column_names.index("item") + 1, "title", column)

    # The caches do not refer to `self`, so a replaced model is freed without the cycle collector.
    @cached_property
    def _filter_cache(self) -> Callable[[str], Tensor]:
        return lru_cache(_CACHE_SIZE)(partial(_compute_denials, self.aligned_attributes))

    @cached_property
    def _group_cache(self) -> Callable[[str], Tensor]:
        attributes = self.aligned_attributes
        return lru_cache(_CACHE_SIZE)(lambda name: torch.from_numpy(attributes.encode_groups(name)))


def _compute_denials(attributes: ItemAttributes, expression: str) -> Tensor:
    return torch.from_numpy(~compute_filter_mask(expression, attributes))
