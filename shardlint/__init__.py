"""A linter for the bugs that hide on one device and appear on many."""
