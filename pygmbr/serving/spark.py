"""Recommending on Spark: each worker loads the model once and ranks its partitions of the queries.

PySpark is an extra, so it is imported inside the functions.
"""

import atexit
import json
import math
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pyarrow as pa

from pygmbr.data.vocabulary import Vocabulary
from pygmbr.defaults import ZOO_CLASS_NAMES
from pygmbr.errors import PygmbrError
from pygmbr.files import write_atomically
from pygmbr.models.base import Model
from pygmbr.models.protocols import Relation
from pygmbr.readers.id_lists import find_id_column
from pygmbr.serving.embedding_model import get_saved_identity
from pygmbr.serving.ids import Ids, parse_ids
from pygmbr.serving.queries import AttributeOptions, ListOptions, UserListOptions
from pygmbr.serving.recommender import Recommender
from pygmbr.serving.restrictions import resolve_restrictions
from pygmbr.serving.spark_session import configure_python_workers, require_pyspark
from pygmbr.serving.store import MANIFEST

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_SCHEMA = "user string, item string, rank int, score float, source string"
_EXPLANATION_SCHEMA = ", behaviors array<string>, via array<string>"
_SIMILAR_ITEM_SCHEMA = "query_item string, item string, rank int, score float"
_ID_TYPE_PATTERN = re.compile(r"string.*|(big|small|tiny)?int|decimal.*|double|float")
_USERS_PER_PARTITION = 500
_MAX_PARTITION_COUNT = 200  # Spark's default for shuffles.


def recommend_on_spark(
    model: Recommender | str | os.PathLike[str],
    users: DataFrame | Ids | None = None,
    k: int = 10,
    events: Any = None,
    allow: Ids | None = None,
    deny: Ids | None = None,
    explain: bool = False,
    spark: SparkSession | None = None,
    model_class: type[Model] | str | None = None,
    **options: Unpack[UserListOptions],
) -> DataFrame:
    """Return the rows of `Recommender.recommend` as a lazy DataFrame.

    Args:
        model: a recommender, or the path of a saved model that the driver can read.
        users: a DataFrame with a column of ids, or the ids; by default, all users.
        spark: by default, the session of `users`, or else the active session.
        model_class: as for `pygmbr.load`, if `model` is a path.
    """
    spark = _get_session(spark, users)
    recommender = _prepare_model(model, model_class, events)
    request = ListOptions(k=k, allow=allow, deny=deny, explain=explain, **options)
    restrictions = resolve_restrictions(request, recommender.artifact)
    restrictions.log_unknown_items(recommender.catalog)
    rank = partial(Recommender.rank_users, k=k, restrictions=restrictions, explain=explain)
    schema = _SCHEMA + _EXPLANATION_SCHEMA * explain
    return _rank_partitions(spark, recommender, "user", users, rank, schema)


def find_similar_items_on_spark(
    model: Recommender | str | os.PathLike[str],
    items: DataFrame | Ids | None = None,
    k: int = 10,
    relation: Relation = "similar",
    allow: Ids | None = None,
    deny: Ids | None = None,
    spark: SparkSession | None = None,
    model_class: type[Model] | str | None = None,
    **options: Unpack[AttributeOptions],
) -> DataFrame:
    """Return the rows of `Recommender.find_similar_items`, as `recommend_on_spark` does."""
    spark = _get_session(spark, items)
    recommender = _prepare_model(model, model_class, None)
    request = ListOptions(k=k, allow=allow, deny=deny, **options)
    restrictions = resolve_restrictions(request, recommender.artifact, relation)
    restrictions.log_unknown_items(recommender.catalog)
    rank = partial(
        Recommender.rank_similar_items, k=k, restrictions=restrictions, relation=relation
    )
    return _rank_partitions(spark, recommender, "item", items, rank, _SIMILAR_ITEM_SCHEMA)


def compute_partition_count(master: str | None, default_parallelism: int, user_count: int) -> int:
    """On a cluster, `default_parallelism` is a lower bound: it is 2 until executors register."""
    if master and re.fullmatch(r"local(\[.*\])?", master):
        return default_parallelism
    count_by_size = min(math.ceil(user_count / _USERS_PER_PARTITION), _MAX_PARTITION_COUNT)
    return max(default_parallelism, count_by_size)


def _get_session(spark: SparkSession | None, ids: Any) -> SparkSession:
    require_pyspark()
    from pyspark.sql import DataFrame, SparkSession

    spark = ids.sparkSession if isinstance(ids, DataFrame) else spark
    spark = spark or SparkSession.getActiveSession()
    if spark is None:
        raise PygmbrError("No Spark session is active. Start one, and pass it as spark=.")
    return spark


def _prepare_model(
    model: Recommender | str | os.PathLike[str], model_class: type[Model] | str | None, events: Any
) -> Recommender:
    from pyspark.sql import DataFrame

    if isinstance(events, DataFrame):
        raise PygmbrError("events are read on the driver. Pass a path, or events.toArrow().")
    recommender = model if isinstance(model, Recommender) else Recommender.load(model, model_class)
    return recommender if events is None else recommender.with_events(events)


def _rank_partitions(
    spark: SparkSession,
    recommender: Recommender,
    role: str,
    queries: Any,
    rank: Callable[[Recommender, pa.Array, np.ndarray], Iterator[pa.Table]],
    schema: str,
) -> DataFrame:
    """Apply `rank` on the workers to `queries`, which are ids of `role`: `user` or `item`."""
    # Workers get the driver's class through Spark's serializer, not from the saved import path.
    model = recommender.ranker.model
    driver_class: type | None = (
        None if get_saved_identity(model) in ZOO_CLASS_NAMES else type(model)
    )
    load_model = partial(_load_model, _distribute_model(spark, recommender), driver_class)
    has_indices = queries is None

    def rank_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            loaded, column = load_model(), batch.column(0)
            vocabulary = _get_vocabulary(loaded, role)
            if has_indices:
                ids, indices = vocabulary.ids.take(column), column.to_numpy().copy()
            else:
                ids, indices = column, vocabulary.lookup_indices(column.to_pylist())
            for table in rank(loaded, ids, indices):
                yield from table.to_batches()

    with configure_python_workers(spark):
        vocabulary = _get_vocabulary(recommender, role)
        partitions = _partition_queries(spark, queries, role, vocabulary, load_model)
        return partitions.mapInArrow(rank_partition, schema)


def _get_vocabulary(recommender: Recommender, role: str) -> Vocabulary:
    return recommender.users if role == "user" else recommender.catalog.items


def _partition_queries(
    spark: SparkSession,
    queries: Any,
    role: str,
    vocabulary: Vocabulary,
    load_model: Callable[[], Recommender],
) -> DataFrame:
    """Return one partitioned column: distinct ids or, for the whole vocabulary, its indices."""
    from pyspark.sql import DataFrame

    context, parameter = spark.sparkContext, f"{role}s"
    count_partitions = partial(compute_partition_count, context.master, context.defaultParallelism)
    if queries is None:
        return spark.range(len(vocabulary), numPartitions=count_partitions(len(vocabulary)))
    if not isinstance(queries, DataFrame):
        ids = pa.array(parse_ids(queries, parameter, vocabulary), pa.string())
        return spark.createDataFrame(pa.table({"id": ids})).repartition(count_partitions(len(ids)))

    def resolve_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if batch.column(0).null_count:
                raise PygmbrError(f"One {role} in the DataFrame is null. Fill it in or remove it.")
            ids = parse_ids(batch.column(0), parameter, _get_vocabulary(load_model(), role))
            yield pa.record_batch({"id": pa.array(ids, pa.string())})

    column_index = find_id_column(queries.columns, role, "the DataFrame")
    if not _ID_TYPE_PATTERN.fullmatch(type_name := queries.dtypes[column_index][1]):
        raise PygmbrError(f"{parameter} takes ids as text or exact integers, not {type_name}.")
    # Select by index, since a name may contain a dot.
    renamed = queries.toDF(*(f"c{index}" for index in range(len(queries.columns))))
    resolved = renamed.select(renamed[column_index]).mapInArrow(resolve_partition, "id string")
    # Counting the rows would run the DataFrame's query, so the vocabulary's size estimates them.
    return resolved.repartition(count_partitions(len(vocabulary)), "id").distinct()


def _distribute_model(spark: SparkSession, recommender: Recommender) -> str:
    """Have Spark copy the model to every executor, and return the archive's name."""
    with tempfile.TemporaryDirectory() as directory:
        recommender.save(directory)
        checksum = json.loads(Path(directory, MANIFEST).read_bytes())["sha256"]
        archive = _get_staging_directory() / f"pygmbr-{checksum[:16]}.tar"
        if not archive.exists():
            with write_atomically(archive) as tar_path, tarfile.open(tar_path, "w") as tar:
                for path in Path(directory).iterdir():
                    tar.add(path, path.name)
    if not any(name.endswith(archive.name) for name in spark.sparkContext.listArchives):
        spark.sparkContext.addArchive(archive.as_uri())
    return archive.name


@cache
def _get_staging_directory() -> Path:
    """Executors that register late fetch archives from here, so it lasts as long as the driver."""
    directory = tempfile.mkdtemp(prefix="pygmbr-spark-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


@lru_cache(maxsize=1)
def _load_model(archive_name: str, model_class: type[Model] | None) -> Recommender:
    from pyspark import SparkFiles

    return Recommender.load(SparkFiles.get(archive_name), model_class)
