"""Programs that are run before and after their fixes."""
