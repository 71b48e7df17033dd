"""The commands that start a project's programs. They are read, and never run."""
