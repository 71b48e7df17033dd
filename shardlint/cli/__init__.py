"""The `shardlint` command's entry point, which lets no traceback through."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence

from shardlint.cli.output.streams import complain
from shardlint.errors import UsageError, internal

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    try:
        # Imported here so that Ctrl-C during start-up ends quietly too.
        from shardlint.cli import arguments, command

        return command.run(arguments.parse(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except UsageError as error:
        complain("error", str(error))
    except Exception as error:
        complain("error", internal(error))
    return 2


def process() -> int:
    """`main`, for a process that ends with it. Sweeping its heap at the end would take seconds."""
    gc.disable()
    status = main()
    gc.freeze()
    return status
