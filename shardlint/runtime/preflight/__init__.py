"""`shardlint-preflight`: starts a job's ranks, decides from their states, and stops them."""
