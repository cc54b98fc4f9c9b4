"""Runs the command for `python -m partitioner`."""

import sys

from .frontends.cli import main

if __name__ == "__main__":
    sys.exit(main())
