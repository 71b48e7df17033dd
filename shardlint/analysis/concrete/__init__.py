"""The LibCST side of a file, parsed one definition at a time and only where a rule looks."""
