"""Starting and configuring Spark. PySpark is an extra, so it is imported inside the functions."""

import os
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pygmbr.errors import PygmbrError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_JAVA_ADVICE = "Install Java 17 or later (on Debian: apt install default-jre-headless)"


def require_pyspark() -> None:
    if not (find_spec("pyspark") and find_spec("pandas")):
        raise PygmbrError("Spark needs the spark extra: in a clone, pip install '.[spark]'.")


@contextmanager
def open_spark_session(master: str | None) -> Iterator[SparkSession]:
    """Yield a session on `master`, on the master of spark-submit, or else on `local[*]`."""
    require_pyspark()
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which(str(Path(java_home, "bin", "java")) if java_home else "java"):
        raise PygmbrError(f"Java was not found. {_JAVA_ADVICE}, or correct JAVA_HOME.")
    builder = SparkSession.builder.appName("pygmbr")
    if master or "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = master or "local[*]"
        builder = builder.master(master)
        if master.startswith("local"):
            # A job on one machine listens on the loopback interface only.
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
            builder = builder.config("spark.ui.enabled", "false")
            # The JVM only moves Arrow batches, so its optimizing compiler costs more than it saves.
            builder = builder.config("spark.driver.defaultJavaOptions", "-XX:TieredStopAtLevel=1")
    try:
        with _ignore_pandas_warning():
            spark = builder.getOrCreate()
    except (PySparkException, Py4JError) as error:
        has_no_jvm = (
            isinstance(error, PySparkException) and error.getCondition() == "JAVA_GATEWAY_EXITED"
        )
        advice = f" {_JAVA_ADVICE}, and check spark.master." if has_no_jvm else ""
        raise PygmbrError(f"Spark did not start: {_extract_cause(error)}{advice}") from error
    try:
        yield spark
    except (PySparkException, Py4JError) as error:
        raise PygmbrError(f"The Spark job failed: {_extract_cause(error)}") from error
    finally:
        spark.stop()


@contextmanager
def configure_python_workers(spark: SparkSession) -> Iterator[None]:
    """Select the interpreter of the Python functions that are planned inside the block.

    Outside spark-submit, PySpark ignores `spark.pyspark.python`, and its default `python3` may
    lack this package.
    """
    context = spark.sparkContext
    previous = context.pythonExec
    is_default = previous == "python3" and "PYSPARK_PYTHON" not in os.environ
    configured = context.getConf().get("spark.pyspark.python")
    context.pythonExec = configured or (sys.executable if is_default else previous)
    try:
        with _ignore_pandas_warning():
            yield
    finally:
        context.pythonExec = previous


@contextmanager
def _ignore_pandas_warning() -> Iterator[None]:
    """PySpark warns about pandas 3 even for jobs that use only Arrow."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield


def _extract_cause(error: Exception) -> str:
    """Return the last line of a Python worker's traceback, or the first of a Java exception."""
    lines = [line for line in str(getattr(error, "java_exception", error)).splitlines() if line]
    return lines[-1] if type(error).__name__ == "PythonException" else lines[0]
