"""Make models of the zoo, and print their paths."""

import argparse
import sys

from . import NAMES, Absent, fetch


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(NAMES)}")
    names = parser.parse_args().names or NAMES
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no model {unknown[0]!r}; choose from {', '.join(NAMES)}")
    status = 0
    for name in names:
        try:
            print(f"{name}: {fetch(name)}", flush=True)
        except Absent as absent:
            print(absent, file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
