"""End-to-end tests of everything around the analysis."""
