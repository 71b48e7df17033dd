"""Values that may be 0-d, and are iterated."""
