"""The same as `pfdetr val key=value ...`."""

import sys

from pfdetr.cli import main

if __name__ == "__main__":
    sys.exit(main(["val", *sys.argv[1:]]))
