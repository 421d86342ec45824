"""Conversion of a PyG `HeteroData` to events."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.data.storage import EdgeStorage

from pygmbr.data.behaviors import STAR_THRESHOLDS, is_reversal
from pygmbr.data.events import Events, normalize_behavior_name
from pygmbr.data.graph import BehaviorGraph
from pygmbr.data.task import Names, resolve_names
from pygmbr.data.time_outliers import find_outlier_times
from pygmbr.data.timestamps import TimeUnit, convert_to_microseconds
from pygmbr.data.vocabulary import Vocabulary
from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.options import check_value

_MAX_BEHAVIORS = np.iinfo(np.uint8).max
# The edge attributes that "auto" looks for, by parameter.
_ATTRIBUTE_NAMES = {
    "behavior_attribute": ("behavior", "behaviour", "edge_type"),
    "time_attribute": ("time", "edge_time", "timestamp"),
    "rating_attribute": ("rating",),
}


def from_hetero_data(
    data: HeteroData,
    *,
    user_type: str | None = None,
    item_type: str | None = None,
    user_ids: Any = None,
    item_ids: Any = None,
    behaviors: Names = None,
    behavior_attribute: str | None = "auto",
    behavior_names: Sequence[str] | Mapping[Any, str] | None = None,
    time_attribute: str | None = "auto",
    time_unit: TimeUnit | None = None,
    rating_attribute: str | None = "auto",
) -> Events:
    """Convert a PyG graph to the `Events` that `split_events` takes.

    Each edge from a user node to an item node is one event, and the edges may be in any order.
    Its behavior is the relation of its edge type, `("user", "buy", "item")`, or the value of an
    edge attribute. Reverse edges, other node types, node features and nodes without an edge are
    ignored. `Events.notes` lists the ignored edge types. For PyG's `Taobao`:

        events = from_hetero_data(dataset[0], behavior_names=["pv", "cart", "buy", "fav"])

    Args:
        data: a graph on any device. It is not modified.
        user_type, item_type: the node types. Needed only if the edge types leave a choice, after
            those named `rev_*` are ignored and the names `user` and `item` are preferred.
        user_ids, item_ids: a distinct string or integer for each node, as a list, array, tensor or
            data frame column. Default: the node index; for a graph from `Split.graph`, its ids.
        behaviors: the behaviors to keep, weakest first. Default: all but reversals such as
            `remove_from_cart`, in the order that `split_events` infers.
        behavior_attribute: the edge attribute with each edge's behavior. "auto" looks for
            `behavior` and `edge_type`, if there is one user-item edge type.
        behavior_names: the name of each value of that attribute, as a mapping, or as a list
            indexed by value. Default: the values themselves.
        time_attribute: the edge attribute with Unix times or `datetime64` values. "auto" looks for
            `time`, `edge_time` and `timestamp`. Every user-item edge type must have it, or none.
            Edges with a sentinel or implausible time are dropped and counted, as in a log.
        time_unit: `s`, `ms`, `us` or `ns`. Default: inferred from the magnitude of the times.
        rating_attribute: the edge attribute with stars from 0 to 5, which become the behaviors
            `dislike` (2 or less), `neutral` and `like` (4 or more) and the edge weights. "auto"
            looks for `rating`, if there is one user-item edge type and no behavior attribute.

    An attribute parameter of None ignores that attribute.

    Raises:
        PygmbrError: if the node types are ambiguous, or an index, id or attribute is invalid.
    """
    if not isinstance(data, HeteroData):
        raise PygmbrError(f"data must be a HeteroData, not {type(data).__name__}.")
    check_value("time_unit", time_unit, TimeUnit | None)
    user_type, item_type = _resolve_node_types(data, user_type, item_type)
    edge_types = [t for t in data.edge_types if (t[0], t[2]) == (user_type, item_type)]
    stores = {edge_type[1]: data[edge_type] for edge_type in edge_types}
    indices = {relation: _get_edge_index(store, relation) for relation, store in stores.items()}
    sizes = {relation: index.shape[1] for relation, index in indices.items()}
    if not sum(sizes.values()):
        raise PygmbrError(f"data has no edge from '{user_type}' to '{item_type}'.")

    if behavior_attribute == "auto" and len(stores) > 1:
        behavior_attribute = None
    labels = _read_attribute(stores, sizes, "behavior_attribute", behavior_attribute)
    if behavior_names is not None and not labels:
        raise PygmbrError("behavior_names needs an edge attribute: set behavior_attribute.")
    if rating_attribute == "auto" and (labels or len(stores) > 1):
        rating_attribute = None
    ratings = _read_attribute(stores, sizes, "rating_attribute", rating_attribute)
    times = _read_attribute(stores, sizes, "time_attribute", time_attribute)
    names, behavior = _encode_behaviors(sizes, labels, behavior_names, ratings)
    is_rated = len(ratings) == len(stores)

    if isinstance(data, BehaviorGraph):
        user_ids = data.events.users.ids if user_ids is None else user_ids
        item_ids = data.events.items.ids if item_ids is None else item_ids
        time_unit = time_unit or "us"
    user_index, item_index = np.concatenate(list(indices.values()), axis=1)
    node_stores = dict(data.node_items())  # Indexing `data` would add a missing node type.
    users, user = _encode_nodes(user_index, user_ids, node_stores.get(user_type, {}), "user_ids")
    items, item = _encode_nodes(item_index, item_ids, node_stores.get(item_type, {}), "item_ids")
    ignored = ", ".join(str(t) for t in data.edge_types if t not in edge_types)
    events = Events(
        users,
        items,
        names,
        user,
        item,
        behavior,
        rating=np.concatenate(list(ratings.values()), dtype=np.float32) if is_rated else None,
        time=_concatenate_times(times, sizes, time_unit),
        ordered=is_rated,
        notes=(f"Ignored the edge types {ignored}.",) if ignored else (),
    )
    return _drop_outlier_times(_select_behaviors(events, behaviors)).compact_ids()


def _resolve_node_types(
    data: HeteroData, user_type: str | None, item_type: str | None
) -> tuple[str, str]:
    endpoints = dict.fromkeys(name for edge_type in data.edge_types for name in edge_type[::2])
    for parameter, name in (("user_type", user_type), ("item_type", item_type)):
        if name is not None and name not in endpoints:
            raise create_choice_error(parameter, name, endpoints)
    candidates = {
        (source, destination)
        for source, relation, destination in data.edge_types
        if source != destination
        and user_type in (None, source)
        and item_type in (None, destination)
        and (user_type or item_type or not relation.startswith("rev_"))
    }
    for side, name in enumerate(("user", "item")):
        # An edge type that starts at `item` or ends at `user` is a reverse one.
        if (user_type, item_type)[1 - side] is None:
            candidates = {c for c in candidates if c[1 - side].lower() != name}
        candidates = {c for c in candidates if c[side].lower() == name} or candidates
    if len(candidates) != 1:
        raise PygmbrError(
            "Set user_type and item_type to the source and destination of the edges from users "
            f"to items. The edge types are: {', '.join(map(str, data.edge_types)) or 'none'}."
        )
    return candidates.pop()


def _to_numpy(values: Any) -> NDArray[Any]:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def _get_edge_index(store: EdgeStorage, relation: str) -> NDArray[np.int64]:
    edge_index = store.get("edge_index")
    index = _to_numpy(edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index)
    if index.ndim != 2 or len(index) != 2 or index.dtype.kind not in "iu" or (index < 0).any():
        raise PygmbrError(
            f"The edge type '{relation}' needs an edge_index of non-negative integers "
            "with shape [2, edge count]."
        )
    return index.astype(np.int64, copy=False)


def _read_attribute(
    stores: Mapping[str, EdgeStorage], sizes: Mapping[str, int], parameter: str, name: str | None
) -> dict[str, NDArray[Any]]:
    """Return the attribute's values by relation, for the edge types that have it."""
    if name is None:
        return {}
    candidates = _ATTRIBUTE_NAMES[parameter] if name == "auto" else (name,)
    attributes = {}
    for relation, store in stores.items():
        if key := next((key for key in candidates if key in store), None):
            values = _to_numpy(store[key])
            if values.shape not in ((sizes[relation],), (sizes[relation], 1)):
                raise PygmbrError(
                    f"{parameter} '{key}' of the edge type '{relation}' has shape "
                    f"{list(values.shape)}; expected one value per edge, [{sizes[relation]}]."
                )
            attributes[relation] = values.reshape(-1)
    if not attributes and name != "auto":
        keys = dict.fromkeys(key for store in stores.values() for key in store)
        raise create_choice_error(parameter, name, keys)
    return attributes


def _encode_behaviors(
    sizes: Mapping[str, int],
    labels: Mapping[str, NDArray[Any]],
    label_names: Sequence[str] | Mapping[Any, str] | None,
    ratings: Mapping[str, NDArray[Any]],
) -> tuple[tuple[str, ...], NDArray[np.uint8]]:
    """Return the behavior names and each edge's index in them. Ratings come first, in order."""
    codes = {name: code for code, name in enumerate(STAR_THRESHOLDS)} if ratings else {}
    columns = []
    for relation, size in sizes.items():
        if relation in ratings:
            columns.append(_bin_ratings(ratings[relation]))
            continue
        names, inverse = [relation], np.zeros(size, dtype=np.intp)
        if relation in labels:
            values, inverse = np.unique(labels[relation], return_inverse=True)
            names = [_get_label_name(value, label_names) for value in values.tolist()]
        mapping = [codes.setdefault(normalize_behavior_name(name), len(codes)) for name in names]
        if len(codes) > _MAX_BEHAVIORS:
            raise PygmbrError(f"Found over {_MAX_BEHAVIORS} behaviors. Check behavior_attribute.")
        columns.append(np.array(mapping, dtype=np.uint8)[inverse])
    return tuple(codes), np.concatenate(columns)


def _get_label_name(value: Any, names: Sequence[str] | Mapping[Any, str] | None) -> Any:
    if value != value:
        raise PygmbrError("behavior_attribute holds NaN.")
    if names is None:
        return value
    mapping = names if isinstance(names, Mapping) else dict(enumerate(names))
    if value not in mapping:
        raise PygmbrError(f"behavior_names has no name for the value {value!r}.")
    return mapping[value]


def _bin_ratings(ratings: NDArray[Any]) -> NDArray[np.uint8]:
    is_numeric = ratings.dtype.kind in "iuf"
    if not (is_numeric and ((ratings >= 0) & (ratings <= 5)).all() and (ratings > 1).any()):
        raise PygmbrError(
            "rating_attribute must hold stars from 0 to 5, some of them above 1. For other values, "
            "put each edge's behavior in behavior_attribute, or set rating_attribute=None."
        )
    thresholds = list(STAR_THRESHOLDS.values())
    return (np.searchsorted(thresholds, ratings, side="right") - 1).astype(np.uint8)


def _concatenate_times(
    times: Mapping[str, NDArray[Any]], sizes: Mapping[str, int], unit: TimeUnit | None
) -> NDArray[np.int64] | None:
    if not times:
        return None
    if missing := [relation for relation, size in sizes.items() if size and relation not in times]:
        raise PygmbrError(
            f"Some edge types have times, but not {', '.join(missing)}. "
            "Add them, or set time_attribute=None."
        )
    columns = (values for values in times.values() if len(values))
    return np.concatenate([convert_to_microseconds(c, "time_attribute", unit) for c in columns])


def _encode_nodes(
    index: NDArray[np.int64], ids: Any, store: Mapping[str, Any], parameter: str
) -> tuple[Vocabulary, NDArray[np.int32]]:
    """Return the vocabulary of the nodes' ids, and each edge's index in it."""
    if ids is None:
        nodes, index = np.unique(index, return_inverse=True)
        column, node_count = pa.array(nodes), store.get("num_nodes")
        max_index = nodes[-1]
    else:
        column = _parse_ids(ids, parameter)
        node_count, max_index = len(column), index.max()
        if store.get("num_nodes", node_count) != node_count:
            raise PygmbrError(f"{parameter} has {node_count} ids for {store['num_nodes']} nodes.")
    if node_count is not None and max_index >= node_count:
        role = parameter.removesuffix("_ids")
        raise PygmbrError(f"edge_index holds {role} {max_index}, but there are {node_count} nodes.")
    vocabulary, indices = Vocabulary.encode(column.cast(pa.large_string()))
    if len(vocabulary) != len(column):
        raise PygmbrError(f"{parameter} holds duplicates. Each node needs a distinct id.")
    return vocabulary, indices[index]


def _parse_ids(ids: Any, parameter: str) -> pa.Array:
    values = ids if isinstance(ids, list | tuple | range) else _to_numpy(ids).tolist()
    if not all(isinstance(value, str | int | np.integer) for value in values):
        raise PygmbrError(f"{parameter} must hold one string or integer per node.")
    return pa.array([str(value) for value in values], pa.large_string())


def _drop_outlier_times(events: Events) -> Events:
    if events.time is None or not (is_outlier := find_outlier_times(events.time)).any():
        return events
    count = int(is_outlier.sum())
    return replace(
        events.take(~is_outlier),
        notes=(*events.notes, f"Dropped {count:,} edges with a sentinel or implausible time."),
        dropped_rows=events.dropped_rows | {"outlier_time": count},
    )


def _select_behaviors(events: Events, behaviors: Names) -> Events:
    """Keep `behaviors` or, as `read_events` does, those that occur and are no reversals."""
    counts = np.bincount(events.behavior, minlength=len(events.behaviors)).tolist()
    count_by_name = dict(zip(events.behaviors, counts, strict=True))
    if behaviors is None:
        names = [name for name, count in count_by_name.items() if count and not is_reversal(name)]
        names = names if events.ordered else sorted(names)
    else:
        labels = [behaviors] if isinstance(behaviors, str) else behaviors
        names = list(dict.fromkeys(resolve_names(events, b, "behaviors")[0] for b in labels))
    dropped = {name: count for name, count in count_by_name.items() if count and name not in names}
    notes = [
        f"Dropped {n:,} '{b}' edges; list it in behaviors to keep them." for b, n in dropped.items()
    ]
    if sum(dropped.values()) == len(events):
        raise PygmbrError(f"No edge is left. {' '.join(notes)}")
    return replace(
        events.select_behaviors(tuple(names)),
        ordered=events.ordered or behaviors is not None,
        notes=(*events.notes, *notes),
        dropped_rows={"unselected_behavior": sum(dropped.values())} if dropped else {},
    )
