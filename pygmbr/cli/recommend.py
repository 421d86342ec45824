"""The recommend command. Its options are those of `conf/recommend.yaml`."""

import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from omegaconf import DictConfig

from pygmbr.cli.arguments import StringOptions
from pygmbr.cli.launch import launch, resolve_options
from pygmbr.cli.printing import print_tables
from pygmbr.errors import PygmbrError
from pygmbr.options import check_value

if TYPE_CHECKING:
    from pygmbr.models.protocols import Relation
    from pygmbr.serving.recommender import Recommender

logger = logging.getLogger("pygmbr")

_ID_LIST_ROLES = {"users": "user", "items": "item", "allow": "item", "deny": "item"}
_LIST_OPTIONS = ("k", "filter", "group_by", "max_per_group")
_USER_OPTIONS = ("exclude", "explain")
STRING_OPTIONS = StringOptions(
    scalars=["model_dir", "model_class", "events", "output", "spark.master", "group_by"],
    lists=[*_ID_LIST_ROLES, "exclude"],
    expressions=["filter"],
)


def main() -> None:
    launch(run_job, "recommend", STRING_OPTIONS, sys.argv[1:])


def run_job(config: DictConfig) -> None:
    run_recommend_command(resolve_options(config))


def run_recommend_command(options: Mapping[str, Any]) -> None:
    check_value("engine", options["engine"], Literal["local", "spark"])
    if not options["model_dir"]:
        raise PygmbrError("model_dir is required: add model_dir=OUTPUT_DIR_OF_A_RUN/model.")
    is_spark, output = options["engine"] == "spark", options["output"]
    if options["spark"]["master"] and not is_spark:
        raise PygmbrError("spark.master is set, but engine is local. Add engine=spark.")
    relation: Relation | None = options["relation"]
    if relation is None and options["items"] is not None:
        relation = "similar"
    for name in ("users", *_USER_OPTIONS) if relation else ():
        if options[name] not in (None, False):
            raise PygmbrError(f"{name} applies to users' lists. Remove it, or items and relation.")

    # Imported late, so that an invalid option is rejected before torch is imported.
    from pygmbr.serving.queries import ListOptions
    from pygmbr.serving.recommender import Recommender
    from pygmbr.serving.restrictions import (
        log_unknown_items,
        resolve_query_ids,
        resolve_restrictions,
    )
    from pygmbr.serving.writers import write_tables

    _check_output(options, is_spark, relation)
    recommender = Recommender.load(options["model_dir"], options["model_class"])
    if options["events"] is not None:
        recommender = recommender.with_events(options["events"])
    request = _read_id_lists(options, recommender)
    users, items = request.pop("users"), request.pop("items")
    request |= {name: options[name] for name in _LIST_OPTIONS + (() if relation else _USER_OPTIONS)}
    restrictions = resolve_restrictions(ListOptions(**request), recommender.artifact, relation)
    ids, indices = resolve_query_ids(items, "items", recommender.catalog.items)
    if items is not None:
        log_unknown_items("items", ids.to_pylist(), recommender.catalog)

    if is_spark:
        row_count = _run_on_spark(
            recommender, options, items if relation else users, relation, request
        )
    else:
        if relation:
            restrictions.log_unknown_items(recommender.catalog)
            tables = recommender.rank_similar_items(
                ids, indices, request["k"], restrictions, relation
            )
        else:
            tables = recommender.batches(users, **request)
        if output is None:
            print_tables(map(recommender.catalog.append_titles, tables))
            return
        row_count = write_tables(tables, Path(output).expanduser())
    logger.info("Wrote %s rows to %s.", f"{row_count:,}", output)


def _read_id_lists(options: Mapping[str, Any], recommender: Recommender) -> dict[str, Any]:
    id_lists = {name: options[name] for name in _ID_LIST_ROLES}
    for name, role in _ID_LIST_ROLES.items():
        if isinstance(options[name], str):
            from pygmbr.readers.id_lists import read_id_list

            vocabulary = recommender.users if role == "user" else recommender.catalog.items
            id_lists[name] = read_id_list(options[name], name, role, vocabulary)
    return id_lists


def _run_on_spark(
    recommender: Recommender,
    options: Mapping[str, Any],
    ids: list[str] | None,
    relation: Relation | None,
    request: Mapping[str, Any],
) -> int:
    from pygmbr.serving.spark import find_similar_items_on_spark, recommend_on_spark
    from pygmbr.serving.spark_output import write_spark_output
    from pygmbr.serving.spark_session import open_spark_session

    with open_spark_session(options["spark"]["master"]) as spark:
        if relation:
            lists = find_similar_items_on_spark(
                recommender, ids, relation=relation, spark=spark, **request
            )
        else:
            lists = recommend_on_spark(recommender, ids, spark=spark, **request)
        return write_spark_output(lists, options["output"])


def _check_output(options: Mapping[str, Any], is_spark: bool, relation: Relation | None) -> None:
    from pygmbr.serving.output_checks import check_output_file, check_outside_inputs
    from pygmbr.serving.spark_output import check_output_directory, get_local_directory
    from pygmbr.serving.tables import COLUMNS, SIMILAR_ITEM_COLUMNS

    output, path = options["output"], None
    if is_spark:
        check_output_directory(output)
        path = get_local_directory(output)
    elif output is not None:
        path = Path(output).expanduser()
        check_output_file(path, SIMILAR_ITEM_COLUMNS if relation else COLUMNS)
    if path is not None:
        names = [name for name in ("events", *_ID_LIST_ROLES) if isinstance(options[name], str)]
        check_outside_inputs(path, {name: options[name] for name in names}, is_directory=is_spark)
