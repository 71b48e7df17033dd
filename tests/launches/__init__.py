"""Launch commands, and the jobs that they make."""
