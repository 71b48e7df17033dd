"""Programs that are linted and never run. A name starts with the rule that it is about."""

from . import loaders, pickled_state, pmap, ranks, segments, sizes, zero_dim

_TABLES = (loaders, pickled_state, pmap, ranks, segments, sizes, zero_dim)
BUGS = {name: text for table in _TABLES for name, text in table.BUGS.items()}
NEAR_MISSES = {name: text for table in _TABLES for name, text in table.NEAR_MISSES.items()}
