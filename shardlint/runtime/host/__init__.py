"""The side that starts a run: it lints, launches the program and merges what was seen."""
