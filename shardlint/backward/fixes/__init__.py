"""The codemods of the rules that are still on the backward analysis."""
