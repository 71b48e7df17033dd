"""SHL3xx: what goes wrong between a mapped function and its arguments."""
