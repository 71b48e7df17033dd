"""Programs that are linted and never run. A name starts with the rule that it is about."""

import pkgutil
from importlib import import_module

_TABLES = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
BUGS = {name: text for t in _TABLES for name, text in getattr(t, "BUGS", {}).items()}
NEAR_MISSES = {name: text for t in _TABLES for name, text in getattr(t, "NEAR_MISSES", {}).items()}
