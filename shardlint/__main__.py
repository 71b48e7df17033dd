"""`python -m shardlint`."""

import sys

from shardlint.cli import main

if __name__ == "__main__":
    sys.exit(main())
