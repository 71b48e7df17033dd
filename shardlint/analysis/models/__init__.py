"""What libraries do, keyed by qualified name."""
