"""`python -m pygmbr.report runs=multirun/2027-01-04 output=report.html`: compare runs."""

import sys

from pygmbr.cli.launch import launch
from pygmbr.cli.report import STRING_OPTIONS, run_command


def main() -> None:
    launch(run_command, "report", STRING_OPTIONS, sys.argv[1:])


if __name__ == "__main__":
    main()
