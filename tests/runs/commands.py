"""Calling the entry points in this process."""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import pygmbr.run

SMALL_DEMO = ["dataset.users=60", "dataset.items=40"]


def run_command(*arguments, entry_point=pygmbr.run):
    with patch.object(sys, "argv", [entry_point.__name__, *arguments]):
        entry_point.main()


def read_json(directory, name):
    return json.loads(Path(directory, f"{name}.json").read_text())
