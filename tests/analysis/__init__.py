"""Tests of the analysis, on projects held in memory."""
