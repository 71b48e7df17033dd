"""`python -m shardlint.runtime`."""

from shardlint.runtime.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
