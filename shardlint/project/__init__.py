"""The files of a project: finding, reading, outlining and indexing them."""
