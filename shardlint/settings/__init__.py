"""The settings file, its resolution for each path, and the selection of rules."""
