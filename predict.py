"""The same as `pfdetr predict key=value ...`."""

import sys

from pfdetr.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
