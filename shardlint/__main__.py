"""`python -m shardlint`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the working directory first, but the code being linted must never be imported.
    if os.path.realpath(sys.path[0]) == os.path.realpath("."):
        del sys.path[0]

    from shardlint.cli import process

    sys.exit(process())
