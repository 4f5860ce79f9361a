"""The same as `pfdetr train key=value ...`."""

import sys

from pfdetr.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
