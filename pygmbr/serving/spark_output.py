"""Writing a DataFrame of recommendations to a directory, which replaces only an earlier output."""

import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from pygmbr.errors import PygmbrError
from pygmbr.files import get_temporary_path, is_uri, list_orphaned_paths

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Readers of Parquet directories skip names that begin with an underscore.
_MARKER = "_PYGMBR"
_OUTPUT_FILE_PATTERN = re.compile(rf"\.?(_SUCCESS|part-[\w.-]+\.parquet)(\.crc)?|{_MARKER}")
_FILE_SCHEME_PATTERN = re.compile(r"^file:(//(localhost)?)?(?=/)", re.IGNORECASE)


def get_local_directory(output: str) -> Path | None:
    """Return the path that `output` names, or None for a URI of another file system."""
    path = _FILE_SCHEME_PATTERN.sub("", output)
    return None if is_uri(path) else Path(path).expanduser()


def check_output_directory(output: str | None) -> None:
    """Raise unless `output` is a URI, or a directory that is new, empty or an earlier output."""
    if not output or output.lower().endswith(".csv"):
        raise PygmbrError(
            "engine=spark writes a directory of Parquet files. Set output=, such as output=recs."
        )
    if (directory := get_local_directory(output)) is None or not directory.exists():
        return
    if not (directory.is_dir() and _is_replaceable(directory)):
        raise PygmbrError(
            f"output={output} exists and is not an earlier output of this command. "
            "Choose another output."
        )


def write_spark_output(recommendations: DataFrame, output: str) -> int:
    """Write the rows and return their count. A URI such as `hdfs:/recs` must not exist yet."""
    check_output_directory(output)
    if (directory := get_local_directory(output)) is None:
        return _write_parquet(recommendations, output)
    directory = directory.resolve()
    staging_directory = get_temporary_path(directory)
    new_directory = staging_directory / "new"
    try:
        # A killed process may have had this process's id.
        shutil.rmtree(staging_directory, ignore_errors=True)
        new_directory.mkdir(parents=True)
        row_count = _write_parquet(recommendations, f"file:{new_directory}", mode="append")
        if row_count != sum(pq.read_metadata(p).num_rows for p in new_directory.glob("part-*")):
            raise PygmbrError(
                f"The workers do not share the directory {directory.parent} with the driver. "
                "Set output to a URI of shared storage, such as hdfs:///recs."
            )
        (new_directory / _MARKER).touch()
        check_output_directory(output)
        if directory.exists():
            directory.rename(staging_directory / "old")
        new_directory.rename(directory)
    except OSError as error:
        raise PygmbrError(f"Could not write {output}: {error.strerror or error}.") from error
    finally:
        for path in (staging_directory, *list_orphaned_paths(directory)):
            shutil.rmtree(path, ignore_errors=True)
    return row_count


def _is_replaceable(directory: Path) -> bool:
    names = [path.name for path in directory.iterdir()]
    if not names:
        return True
    # Another Spark job can append part files, but its names contain another job id.
    job_ids = {name.split("-")[2] for name in names if re.match(r"part-\d+-", name)}
    return (
        _MARKER in names and len(job_ids) <= 1 and all(map(_OUTPUT_FILE_PATTERN.fullmatch, names))
    )


def _write_parquet(recommendations: DataFrame, uri: str, mode: str = "errorifexists") -> int:
    from pyspark.sql import Observation, functions

    observation = Observation()
    observed = recommendations.observe(observation, functions.count("item").alias("row_count"))
    observed.write.parquet(uri, mode=mode)
    return observation.get["row_count"]
