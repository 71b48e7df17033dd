"""The demand-driven analysis that all rules share."""
