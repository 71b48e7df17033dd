"""Building edits from LibCST nodes, and writing them to files."""
