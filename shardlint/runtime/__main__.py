"""`python -m shardlint.runtime`."""

import sys

from shardlint.runtime.host import runner

if __name__ == "__main__":
    if runner.wants_preflight(sys.argv[1:]):
        from shardlint.runtime.preflight import command

        raise SystemExit(command.main())
    raise SystemExit(runner.main())
