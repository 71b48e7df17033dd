"""`python -m shardlint.runtime`."""

from shardlint.runtime.host.runner import main

if __name__ == "__main__":
    raise SystemExit(main())
