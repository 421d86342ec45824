"""Copying and converting objects that hold tensors."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

# The parameter, buffer, submodule and hook registries, which `Module._apply` maintains itself.
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


def get_uncached_state(instance: object) -> dict[str, Any]:
    """The attributes of `instance`, without the values of its cached properties."""
    return {
        name: value
        for name, value in vars(instance).items()
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


def convert_module_attributes(module: torch.nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    """Apply `convert` to the tensors under `module` that are neither parameters nor buffers."""
    # One memo for all attributes, so that a shared matrix is converted once and stays shared.
    memo: dict[int, tuple[Any, Any]] = {}
    for submodule in module.modules():
        attributes = vars(submodule)
        for name in attributes.keys() - _MODULE_INTERNALS:
            attributes[name] = map_tensors(attributes[name], convert, memo)


def map_tensors(
    value: Any, convert: Callable[[Tensor], Tensor], memo: dict[int, tuple[Any, Any]] | None = None
) -> Any:
    """`value` with `convert` applied to each tensor in its lists, tuples, dicts and attributes.

    `value` is not modified: a container is copied, without its caches, if one of its tensors
    changes, and returned as it is otherwise. Parameters, modules and other callables are skipped.
    """
    memo = {} if memo is None else memo
    if id(value) not in memo:
        # The first assignment ends reference cycles. Holding `value` prevents reuse of its id.
        memo[id(value)] = value, value
        memo[id(value)] = value, _map_children(value, convert, memo)
    return memo[id(value)][1]


def _map_children(
    value: Any, convert: Callable[[Tensor], Tensor], memo: dict[int, tuple[Any, Any]]
) -> Any:
    # Imported here, because a saved embedding model is served without PyG.
    from torch_geometric.data.data import BaseData

    def get_changes(children: Any) -> dict[Any, Any]:
        mapped = ((key, child, map_tensors(child, convert, memo)) for key, child in children)
        return {key: new for key, old, new in mapped if new is not old}

    if isinstance(value, Tensor):
        return value if isinstance(value, torch.nn.Parameter) else convert(value)
    if isinstance(value, BaseData):
        return copy(value).apply(convert)
    if isinstance(value, list | tuple):
        if changes := get_changes(enumerate(value)):
            items = [changes.get(index, item) for index, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
    elif isinstance(value, dict):
        if changes := get_changes(value.items()):
            return value | changes
    elif hasattr(value, "__dict__") and not (callable(value) or isinstance(value, ModuleType)):
        state = get_uncached_state(value)
        if changes := get_changes(state.items()):
            value = copy(value)
            vars(value).clear()
            vars(value).update(state | changes)
    return value
