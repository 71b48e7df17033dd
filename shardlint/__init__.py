"""A linter for the bugs that hide on one device and appear on many."""

from shardlint.api import check
from shardlint.findings import Edit, Finding, Fix, Location, Related

__all__ = ["Edit", "Finding", "Fix", "Location", "Related", "check"]
