"""The abstract run, and the small front through which rules ask what it saw."""
