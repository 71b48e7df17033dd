"""SHL1xx: shard state that a pickle carries into a copy."""
