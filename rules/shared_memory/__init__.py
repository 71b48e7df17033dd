"""SHL5xx: shared-memory segments, and the array views of them."""
